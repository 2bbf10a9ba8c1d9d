"""How large a spec may be. Input past a limit is refused before it costs time or memory."""

MAX_BYTES = 256 * 1024
MAX_NESTING = 100
MAX_NODES = 20_000
MAX_AXES = 8
MAX_USE_DEPTH = 16

TOO_LARGE = f"the spec is larger than {MAX_BYTES // 1024} KiB"
TOO_DEEP = f"this is nested more than {MAX_NESTING} deep"
TOO_MANY_AXES = f"a tensor has at most {MAX_AXES} axes"
TOO_MANY_NODES = f"the formula has more than {MAX_NODES:,} nodes once its helpers and the specs it uses are inlined"
