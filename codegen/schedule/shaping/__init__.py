"""Step 3: each cluster gets its final axes and copies. `passes.fuse` runs all steps up to here."""
