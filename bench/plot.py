"""Draw the table of peers in docs/performance.md: `python -m bench.plot`."""

from pathlib import Path

from matplotlib import pyplot, ticker

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
ROWS = ("Writes/s, 1 client", "Writes/s, 64 clients", "Items read/s")
OURS, THEIRS = "#2563eb", "#9ca3af"


def table():
    """The cells of each row of the page's tables, by the first; a heading's first is empty."""
    lines = PAGE.read_text(encoding="utf-8").splitlines()
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines if line[:1] == "|"]
    return {row[0]: row[1:] for row in reversed(rows)}


def main():
    cells = table()
    names = cells[""]
    figure, panels = pyplot.subplots(1, len(ROWS), figsize=(10, 2.6), sharey=True, layout="tight")
    for panel, row in zip(panels, ROWS, strict=True):
        rates = [int(cell.replace(",", "")) for cell in cells[row]]
        bars = panel.barh(names, rates, color=[OURS] + [THEIRS] * (len(names) - 1))
        panel.bar_label(bars, cells[row], padding=3)
        panel.set(title=row, xlim=(0, max(rates) * 1.3))
        panel.xaxis.set_major_locator(ticker.NullLocator())
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    panels[0].invert_yaxis()
    figure.savefig(PAGE.with_suffix(".png"), dpi=120)


if __name__ == "__main__":
    main()
