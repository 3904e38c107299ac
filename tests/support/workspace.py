"""A workspace that keeps a profile's files in memory."""

import pickle
from pathlib import Path


class Interrupted(Exception):
    pass


class MemoryWorkspace:
    base = Path(__file__).parents[1]

    def __init__(self, stop_after_checkpoints=None):
        self.files, self.facts, self.lines, self.checkpoints = {}, {}, [], {}
        self.stop_after_checkpoints = stop_after_checkpoints

    def describe(self, facts):
        self.facts |= facts

    def write_json(self, name, record):
        self.files[name] = record

    write_arrays = write_pickle = write_json

    def progress(self, steps, facts):
        self.lines.append({"steps": steps, **facts})

    def checkpoint_due(self):
        return self.stop_after_checkpoints is not None

    def save_checkpoint(self, bundle, *, final):
        self.checkpoints[final] = pickle.dumps(bundle)
        if self.stop_after_checkpoints == len(self.lines):
            self.stop_after_checkpoints = None
            raise Interrupted

    def load_checkpoint(self, *, final):
        return pickle.loads(self.checkpoints[final]) if final in self.checkpoints else None
