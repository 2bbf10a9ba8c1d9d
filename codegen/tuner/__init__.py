"""Timing on a GPU, and the search for faster schedules. Only the processes that touch a GPU import PyTorch.

A job is one workload of a spec, a task is one pass of a job on one target, and a trial is one schedule of a task.

| Module | Holds |
| `tuning` | All jobs of a command, within one time budget |
| `trials`, `search`, `journal` | One task: running its trials, choosing the next ones, and resuming |
| `pools` | The worker processes of one GPU: one that times, and several that compile |
| `worker_api` | The requests to those workers, which `building` and `measuring` serve |
| `benchmark` | The benchmark of `codegen bench`, on whole PyTorch functions |
| `card`, `arrays` | The GPU's clock, and random tensors on the GPU |
"""
