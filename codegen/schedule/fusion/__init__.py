"""Step 2: stages are grouped into clusters, one for each kernel."""
