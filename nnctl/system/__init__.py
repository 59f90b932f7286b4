"""What this process runs on: files, signals, cores, memory and MPI ranks."""
