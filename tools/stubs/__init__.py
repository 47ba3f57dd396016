"""Mesa's compilers for GPUs that are not here."""
