"""From YAML text to a validated, typed experiment."""
