"""Thread-safe rendering of Matplotlib figures, with the shared style and palette."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from typing import Any

lazy from matplotlib import rc_context
lazy from matplotlib.backends.backend_agg import FigureCanvasAgg
lazy from matplotlib.figure import Figure
lazy from matplotlib.rcsetup import cycler
lazy from PIL import Image

# Okabe and Ito's colours, then some of Tol's: both sets are safe for colour-blind readers.
PALETTE = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"),
    *("#332288", "#999933", "#882255", "#44aa99", "#661100", "#ddcc77"),
)
TEXT_COLOR = "#22272e"
GRAY = "#b4b8bd"

_DOTS_PER_INCH = 110
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # an id such as "$x^$" is text
    "text.usetex": False,
    "font.size": 10,
    "text.color": TEXT_COLOR,
    "axes.labelcolor": TEXT_COLOR,
    "axes.edgecolor": GRAY,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "xtick.color": GRAY,
    "ytick.color": GRAY,
    "xtick.labelcolor": TEXT_COLOR,
    "ytick.labelcolor": TEXT_COLOR,
    "legend.frameon": False,
}
# Matplotlib's settings and fonts are global to the process.
_MATPLOTLIB_LOCK = threading.RLock()


@dataclass(frozen=True)
class Canvas:
    """A figure that is open for drawing."""

    figure: Figure

    def render_png(self) -> bytes:
        """Return the PNG bytes. Call it inside `open_canvas`: ticks are styled when drawn."""
        renderer, buffer = FigureCanvasAgg(self.figure), BytesIO()
        renderer.draw()  # type: ignore[no-untyped-call]  # `savefig` would draw twice
        pixels = Image.frombuffer("RGBA", renderer.get_width_height(), renderer.buffer_rgba())  # type: ignore[no-untyped-call]
        pixels.convert("RGB").save(buffer, format="png", compress_level=1)
        return buffer.getvalue()


@contextmanager
def open_canvas(width: float, height: float) -> Iterator[Canvas]:
    """Yield a figure of `width` by `height` inches.

    A process-wide lock is held while it is open, so compute the plot's data beforehand.
    """
    style: Any = _STYLE | {"axes.prop_cycle": cycler(color=PALETTE)}
    with _MATPLOTLIB_LOCK, rc_context(style):
        # This warning would put characters of patients' ids into the log.
        warnings.filterwarnings("ignore", message=r"Glyph \d+ .* missing from")
        yield Canvas(Figure(figsize=(width, height), dpi=_DOTS_PER_INCH, layout="constrained"))


def get_color(index: int) -> str:
    """Return the palette color at `index`, wrapping around."""
    return PALETTE[index % len(PALETTE)]


def get_cluster_color(cluster: int) -> str:
    """Return the color of `cluster`; gray for unplaced objects."""
    return GRAY if cluster < 0 else get_color(cluster)


def format_label(text: str, max_length: int = 28) -> str:
    """Return `text` as one printable line of at most `max_length` characters."""
    line = "".join(
        character if character.isprintable() else " " for character in text[: max_length + 1]
    )
    return line if len(line) <= max_length else line[: max_length - 1] + "…"
