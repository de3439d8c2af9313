"""The task list in a window. Double-click a task to tick it, and press Delete to remove it."""

import queue
import tkinter as tk
from tkinter import ttk

from tasklist import TaskList, View, from_arguments

POLL_MS = 50


class Window(tk.Tk):
    def __init__(self, tasks: TaskList, views: queue.SimpleQueue[View]) -> None:
        super().__init__()
        self.tasks, self.views, self.shown = tasks, views, {}
        self.title("Tasks")
        if self.tk.call("tk", "windowingsystem") == "x11":
            ttk.Style().theme_use("clam")
        frame = ttk.Frame(self, padding=12)
        frame.pack(fill="both", expand=True)
        frame.columnconfigure(0, weight=1)
        frame.rowconfigure(1, weight=1)

        self.entry = ttk.Entry(frame, width=44)
        self.entry.grid(row=0, column=0, sticky="nsew", padx=(0, 8))
        self.entry.bind("<Return>", lambda _: self.add())
        self.entry.focus()
        ttk.Button(frame, text="Add", command=self.add).grid(row=0, column=1, sticky="ew")

        self.rows = ttk.Treeview(frame, show="tree", selectmode="browse")
        self.rows.grid(row=1, columnspan=2, sticky="nsew", pady=8)
        self.rows.tag_configure("done", foreground="gray50")
        for gesture in ("<Double-1>", "<space>"):
            self.rows.bind(gesture, lambda _: self.on_selected(tasks.toggle))
        for gesture in ("<Delete>", "<BackSpace>"):
            self.rows.bind(gesture, lambda _: self.on_selected(tasks.remove))

        self.status = ttk.Label(frame, wraplength=320)
        self.status.grid(row=2, column=0, sticky="w")
        if tasks.link:
            ttk.Button(frame, text="Copy link", command=self.copy_link).grid(row=2, column=1)
        self.poll()

    def add(self) -> None:
        if title := self.entry.get().strip():
            self.tasks.add(title)
            self.entry.delete(0, "end")

    def on_selected(self, action) -> None:
        for task_id in self.rows.selection():
            action(self.shown[task_id])

    def copy_link(self) -> None:
        self.clipboard_clear()
        self.clipboard_append(self.tasks.link)

    def poll(self) -> None:
        """Tk may be touched only from its own thread, so Views come by a queue."""
        while not self.views.empty():
            self.show(self.views.get())
        self.after(POLL_MS, self.poll)

    def show(self, view: View) -> None:
        selected = self.rows.selection()
        self.rows.delete(*self.shown)
        self.shown = {task.id: task for task in view.tasks}
        for task in view.tasks:
            done = task.fields.get("done")
            text = f"{'☑' if done else '☐'}  {task.fields.get('title')}"
            self.rows.insert("", "end", task.id, text=text, tags=["done"] if done else [])
        self.rows.selection_set([task_id for task_id in selected if task_id in self.shown])
        self.status["text"] = view.status


def main() -> None:
    views: queue.SimpleQueue[View] = queue.SimpleQueue()
    with from_arguments(__doc__, views.put) as tasks:
        Window(tasks, views).mainloop()


if __name__ == "__main__":
    main()
