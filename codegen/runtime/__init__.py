"""Running an op. The checker and the tuner use `passes` directly, and a user's call goes through these layers:

| Module | Does |
| `function` | `codegen.load`. Hands PyTorch calls to `pytorch`, and other calls and explicit backwards to `prepared`. |
| `pytorch`, `prepared` | Remember each kind of call, so that the next one only allocates and launches |
| `transforms`, `derived` | Higher derivatives, forward mode and `vmap` |
| `planner` | Chooses the target and the schedule |
| `passes` | Compiles one pass, and evaluates its host plan to a list of launches |
| `executors` | Compile and launch single kernels |
"""
