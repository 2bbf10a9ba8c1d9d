"""Trains a small box detector on generated kernels alone. Try `python examples/detector/train.py --demo`."""

import math
import sys
import tempfile
from pathlib import Path
from typing import Any

if not __package__:  # run as a script
    sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

try:
    import click

    import codegen
    from examples.detector import checkpoint, demo
    from examples.detector.backend import TARGETS, open_backend
    from examples.detector.captures import read_captures
    from examples.detector.frames import FileError, Frame, batches, group
    from examples.detector.models import MODELS, Settings
    from examples.detector.trainer import Trainer, first_state
    from examples.detector.warehouse import read_warehouse
except ModuleNotFoundError as error:
    print(f"Error: {error.name} is missing; in the checkout, run: pip install . pillow safetensors", file=sys.stderr)
    raise SystemExit(2) from error

DEMO_FRAMES = 32
MOST_BOXES = 4096  # the matching compares every pair


class Number(click.FloatRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not math.isfinite(number := super().convert(value, param, ctx)):
            self.fail(f"{value} is not a finite number.", param, ctx)
        return number


class BadInput(click.ClickException):
    exit_code = 2


FILE, FOLDER = click.Path(dir_okay=False, path_type=Path), click.Path(file_okay=False, path_type=Path)


@click.command(context_settings={"show_default": True})
@click.option("--model", type=click.Choice(list(MODELS)), default="tiny")
@click.option("--backend", type=click.Choice(list(TARGETS)), default="numpy", help="The target that runs the specs.")
@click.option("--emulate", is_flag=True, help="Runs the target's kernels on the CPU, slowly.")
@click.option("--max-boxes", type=click.IntRange(1, MOST_BOXES), default=64, help="Boxes in a frame, at most.")
@click.option("--lambda-box", type=Number(0), default=1.0, help="Weight of the boxes' error.")
@click.option("--lambda-obj", type=Number(0), default=1.0, help="Weight of the scores' error.")
@click.option("--epochs", type=click.IntRange(0), default=1, help="In all, with those of a resumed checkpoint.")
@click.option("--batch-size", type=click.IntRange(1), default=1)
@click.option("--lr", type=Number(0), default=1e-3, help="Adam's learning rate.")
@click.option("--seed", type=click.IntRange(0), default=0, help="Of the first weights.")
@click.option("--input-source", type=click.Choice(["warehouse", "capture-logs"]), default="warehouse")
@click.option("--warehouse-manifest", type=FILE, help="The warehouse's JSON file.")
@click.option("--dataset-root", type=FOLDER, help="The folder of the capture logs.")
@click.option("--labels-subdir", default="labels", help="Under the root.")
@click.option("--images-subdir", default=".", help="Under the root.")
@click.option("--demo", is_flag=True, help="Makes a small data set in a temporary folder, and trains on it.")
@click.option("--infer-obj-thresh", type=Number(0, 1), default=0.3, help="The least score of a detection.")
@click.option("--infer-iou-thresh", type=Number(0, 1), default=0.5, help="The least overlap of a hit.")
@click.option("--checkpoint-out", type=FILE, help="[default: checkpoints/MODEL.safetensors]")
@click.option("--resume", is_flag=False, flag_value="", metavar="[FILE]", help="Continues FILE, or --checkpoint-out.")
def main(**flags: Any) -> None:
    """Trains a box detector, saves it after each epoch, and prints its precision and recall."""
    try:
        with tempfile.TemporaryDirectory(prefix="detector-") as folder:
            train(read_demo(Path(folder), flags) if flags["demo"] else read_frames(flags), flags)
    except (FileError, codegen.CallError, codegen.UnavailableError) as error:
        raise BadInput(str(error)) from error


def read_frames(flags: dict[str, Any]) -> list[Frame]:
    source, manifest, root = flags["input_source"], flags["warehouse_manifest"], flags["dataset_root"]
    if source == "warehouse" and manifest:
        return read_warehouse(manifest)
    if source == "capture-logs" and root:
        return read_captures(root / flags["labels_subdir"], root / flags["images_subdir"])
    needed = "--warehouse-manifest" if source == "warehouse" else "--dataset-root"
    raise click.UsageError(f"--input-source {source} needs {needed}; or try --demo")


def read_demo(folder: Path, flags: dict[str, Any]) -> list[Frame]:
    if flags["warehouse_manifest"] or flags["dataset_root"]:
        raise click.UsageError("--demo makes its own data, so it takes no --warehouse-manifest or --dataset-root")
    if flags["input_source"] == "warehouse":
        demo.write_warehouse(demo.draw(DEMO_FRAMES), folder / "manifest.json")
        return read_warehouse(folder / "manifest.json")
    demo.write_captures(demo.draw(DEMO_FRAMES), folder / "labels", folder)
    return read_captures(folder / "labels", folder)


def train(frames: list[Frame], flags: dict[str, Any]) -> None:
    settings = Settings(*[flags[name] for name in ("model", "max_boxes", "lambda_box", "lambda_obj", "lr")])
    groups = group(frames, flags["batch_size"])
    out = flags["checkpoint_out"] or Path("checkpoints", f"{settings.model}.safetensors")
    if flags["resume"] is None:
        state, done = first_state(settings, flags["seed"]), 0
    else:
        state, done = checkpoint.load(Path(flags["resume"] or out), settings)
    trainer = Trainer(open_backend(flags["backend"], flags["emulate"]), settings, state)
    if epochs := range(done + 1, flags["epochs"] + 1):
        checkpoint.check_writable(out)
    for epoch in epochs:
        loss, state = trainer.epoch(batches(groups, settings.max_boxes)), trainer.state()
        click.echo(f"epoch {epoch}: avg loss {loss:.6f}")
        if not math.isfinite(loss + float(abs(state.weights).max())):
            raise click.ClickException(f"training diverged, so epoch {epoch} was not saved; check the images and --lr")
        checkpoint.save(out, settings, state, epoch)
    click.echo(f"saved {out}" if epochs else f"nothing to train: {done} epochs are done")
    thresholds = flags["infer_obj_thresh"], flags["infer_iou_thresh"]
    hits, detections, truths = trainer.counts(batches(groups, settings.max_boxes), *thresholds)
    click.echo(f"precision {_share(hits, detections)}, recall {_share(hits, truths)}")


def _share(part: int, whole: int) -> str:
    return f"{part / whole if whole else 0:.3f} ({part} of {whole})"


if __name__ == "__main__":
    main()
