"""The list in a terminal. Type a task to add it, its number to tick it, or -number to remove it."""

import sys

from tasklist import View, from_arguments


def show(view: View) -> None:
    lines = [
        f"{number:3} [{'x' if task.fields.get('done') else ' '}] {task.fields.get('title')}"
        for number, task in enumerate(view.tasks, 1)
    ]
    # Other people wrote these, so they must not drive the terminal.
    safe = ("".join(filter(str.isprintable, line)) for line in ("", *lines, view.status))
    print("\n".join(safe), flush=True)


def main() -> None:
    with from_arguments(__doc__, show) as tasks:
        if tasks.link:
            print(f"Others can join with: --join {tasks.link}\n", end="", flush=True)
        for line in filter(None, map(str.strip, sys.stdin)):
            number = line.removeprefix("-")
            if not number.isdecimal():
                tasks.add(line)
            elif task := dict(enumerate(tasks.view.tasks, 1)).get(int(number)):
                (tasks.toggle if number == line else tasks.remove)(task)
            else:
                print(f"There is no task {number}.", flush=True)


if __name__ == "__main__":
    main()
