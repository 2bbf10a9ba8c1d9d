"""`python -m benchmarks.first_call TARGET DEVICE`: prints the seconds of this process's first call of a small op.

- `import` is `from codegen import load`.
- `call` is `load(...)`, one call, and the wait for its result. So it holds the reading of the spec, the compiler, the
  import of Triton or NVRTC where one is needed, and the loading of the binary.
- Neither holds the import of PyTorch, the CUDA context or the inputs. Those come first; then the process says that it
  is ready, and waits for a line.
"""

import json
import sys
import time

import torch


def main(target: str, device: str) -> None:
    x, signs = torch.randn(1024, device=device), torch.randn(1024, device=device).sign()
    expected = torch.nn.functional.soft_margin_loss(x, signs, reduction="none").cpu()
    print("ready", flush=True)
    if not sys.stdin.readline():
        return
    start = time.perf_counter()
    from codegen import load

    imported = time.perf_counter()
    loss = load("soft_margin_loss", target, emulate=device == "cpu")(x, signs, reduction="none").cpu()
    done = time.perf_counter()
    torch.testing.assert_close(loss, expected)
    print(json.dumps({"import": imported - start, "call": done - imported}))


if __name__ == "__main__":
    main(*sys.argv[1:])
