"""Many runs: their plan, and running them here or on Slurm."""
