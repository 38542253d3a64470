"""The yard, drawn in the terminal from what a watcher hears."""

from rich.text import Text

from vats.interfaces import Values
from vats.rpc import schemas

SIZE: int = schemas.constant("yardSize")

# A character is two cells, one above the other, which makes them square. Grass is solid.
_GRASS = {(True, True): "█", (True, False): "▀", (False, True): "▄", (False, False): " "}
_ARROWS = {"north": "^", "east": ">", "south": "v", "west": "<"}


class Lawn:
    """A `Watcher`."""

    def __init__(self) -> None:
        self.cut: set[tuple[int, int]] = set()
        self._poses: list[Values] = []

    async def changed(self, fresh: bool, cut: list[Values], mowers: list[Values]) -> None:
        self.cut = (set() if fresh else self.cut) | {(cell["x"], cell["y"]) for cell in cut}
        self._poses = [mower["pose"] for mower in mowers]

    def drawing(self) -> Text:
        arrows = {(pose["x"], pose["y"] // 2): _ARROWS[pose["heading"]] for pose in self._poses}
        drawing = Text(no_wrap=True)
        for row in range(SIZE // 2):
            drawing.append("\n   " if row else "   ")
            for x in range(SIZE):
                if (x, row) in arrows:
                    drawing.append(arrows[x, row], "bold red")
                else:
                    upper, lower = ((x, y) not in self.cut for y in (2 * row, 2 * row + 1))
                    drawing.append(_GRASS[upper, lower], "green")
        return drawing
