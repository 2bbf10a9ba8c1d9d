"""Programs that use codegen."""
