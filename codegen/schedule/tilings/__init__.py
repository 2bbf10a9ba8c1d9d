"""Step 4: the blocks, warps and stages that one cluster gets by default, and those that it may have."""
