"""Tables: from named columns of numbers, categories and gaps to a network's inputs."""
