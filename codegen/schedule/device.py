"""What the choice of tiles knows of a card. No number of one card stands anywhere else."""

from dataclasses import dataclass

from codegen.ir.nodes import Symbol
from codegen.schedule.late import Late

_KB = 1024


@dataclass(frozen=True)
class Device:
    architecture: str
    multiprocessors: Late
    shared_bytes: Late  # that one program can ask for
    most_warps: Late = 32  # in one program
    name: str = ""
    # In each nanosecond. Only estimates use these, so a card that is not listed keeps those of a large one.
    bytes_moved: int = 3_000
    plain_operations: int = 30_000
    matrix_operations: int = 650_000

    @property
    def has_warp_groups(self) -> bool:
        """Whether four warps multiply as one, straight from shared memory."""
        return self.architecture == "sm_90"

    @property
    def has_triton_products(self) -> bool:
        """Triton has no path to the tensor cores of cards before Ampere."""
        return not self.architecture.startswith("sm_") or int(self.architecture[3:]) >= 80


# One card of each architecture, for compiling without a GPU. A call asks the card that it runs on.
CARDS = {
    card.architecture: card
    for card in (
        Device("sm_75", 40, 64 * _KB),
        Device("sm_80", 108, 163 * _KB),
        Device("sm_86", 84, 99 * _KB),
        Device("sm_89", 142, 99 * _KB),
        Device("sm_90", 132, 227 * _KB),
        Device("sm_100", 148, 227 * _KB),
        Device("sm_120", 170, 99 * _KB),
        Device("gfx942", 304, 64 * _KB, most_warps=16),
    )
}
DEFAULT_CARD = CARDS["sm_90"]

# The card of a generated file.
ANY_CARD = Device(
    "",
    Symbol("device.multiprocessors", least=1, most=2**10),
    Symbol("device.shared_bytes", least=1, most=2**20),
    Symbol("device.most_warps", least=16, most=32),
)
