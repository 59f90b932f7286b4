"""Recording NumPy calls once, and replaying them on several cores. Nothing here knows of networks."""
