"""What the tests of a server with several models share."""

import shutil

from harness import MODELS
from serving import ServerTest


def loaded(server):
    """The least recently used first."""
    return [model["name"].removesuffix(":latest") for model in server.json("/api/ps")["models"]]


class ModelsTest(ServerTest):
    def setUp(self):
        super().setUp()
        self.models, self.store = self.folder / "models", self.folder / "ollama-store"
        self.models.mkdir()
        self.environment |= {"OLLAMA_MODELS": self.store, "TROIKA_HOME": self.folder / "troika"}

    def offer(self, *names):
        for name in names:
            if not any(self.models.glob(f"{name}*")):
                shutil.copy(MODELS / f"{name}.gguf", self.models)

    def serve_all(self, *names, options=(), **popen_options):
        """A server with no MODEL, whose folder has these tiny models too."""
        self.offer(*names)
        return self.serve(*options, model=f"--models-dir={self.models}", **popen_options)

    def sizes(self, *names, options=()):
        """The memory that each model reserves."""
        server = self.serve_all(*names, options=options)
        for name in names:
            server.json("/api/generate", {"model": name})
        sizes = dict(zip(loaded(server), (model["size"] for model in server.json("/api/ps")["models"]), strict=True))
        server.stop()
        return sizes

    def budget_for_two(self, *names):
        """Any two of the three fit it, and all three do not."""
        smallest, *others = sorted(self.sizes(*names).values())
        return sum(others) + smallest // 2
