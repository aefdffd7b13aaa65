"""Text embeddings from an ONNX model on the CPU: no key, no torch."""

import hashlib
import os
import threading
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from langchain_core.embeddings import Embeddings

from warlock_graph._arguments import FilePath, Positive, checked, should_be, such_that
from warlock_graph.errors import ConfigError, explain

if TYPE_CHECKING:
    from fastembed import TextEmbedding

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
MODEL_FILES = ("onnx/model.onnx", "model.onnx")
MAX_CHARACTERS = 100_000  # far past any model's window; the tokenizer would read all of it before truncating

_registry_lock = threading.Lock()  # fastembed keeps one list of models for the process


@checked()
class LocalEmbeddings(Embeddings):
    """Runs `model`, a Hugging Face name or a folder. It is downloaded and loaded on first use.

    A model on fastembed's own list runs as fastembed defines it. Any other needs `tokenizer.json`,
    `tokenizer_config.json` and `model_file` (by default `onnx/model.onnx`), and is mean-pooled unless `pooling` says
    otherwise. `cache_dir` is where downloads go, and `local_files_only` forbids them.
    """

    def __init__(
        self,
        model: Annotated[
            FilePath, such_that(lambda name: str(name).strip()), should_be("a Hugging Face name or a folder")
        ] = DEFAULT_MODEL,
        *,
        model_file: str | None = None,
        pooling: Literal["mean", "cls"] | None = None,
        threads: Positive | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        local_files_only: bool = False,
    ) -> None:
        if not find_spec("fastembed"):
            raise ConfigError('LocalEmbeddings needs fastembed: pip install "warlock-graph[semantic]"')
        self.model = os.fspath(model)
        self._folder = _folder_of(model)
        self._model_file = _model_file_in(self._folder, model_file) if self._folder else model_file
        self._pooling = pooling
        self._threads = threads
        self._cache_dir = None if cache_dir is None else os.path.expanduser(cache_dir)
        self._local_files_only = local_files_only
        self._lock = threading.Lock()
        self._encoder: TextEmbedding | None = None

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        """One vector for each text. Text past the model's window is ignored."""
        if not texts:
            return []
        # The tokenizer refuses lone surrogates.
        encodable = [text[:MAX_CHARACTERS].encode("utf-8", "replace").decode() for text in texts]
        return [vector.tolist() for vector in self._loaded().embed(encodable, batch_size=32)]

    def embed_query(self, text: str) -> list[float]:
        """The vector of one text."""
        return self.embed_documents([text])[0]

    def _loaded(self) -> "TextEmbedding":
        with self._lock:
            if self._encoder is None:
                try:
                    self._encoder = self._load()
                except Exception as error:
                    raise ConfigError(
                        f"Could not load the embedding model {self.model!r}. Check that it has an ONNX export and is "
                        f"cached or can be downloaded, or pass a folder that holds it. {explain(error)}"
                    ) from error
            return self._encoder

    def _load(self) -> "TextEmbedding":
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # must be set before onnxruntime is imported
        from fastembed import TextEmbedding

        return TextEmbedding(
            self._register(),
            cache_dir=self._cache_dir,
            threads=self._threads,
            providers=["CPUExecutionProvider"],
            local_files_only=self._local_files_only,
            specific_model_path=str(self._folder) if self._folder else None,
        )

    def _register(self) -> str:
        """The name under which fastembed knows this model with these settings."""
        from fastembed import TextEmbedding
        from fastembed.common.model_description import ModelSource, PoolingType

        settings = repr((self.model, self._model_file, self._pooling))
        alias = f"warlock-graph/{hashlib.sha256(settings.encode()).hexdigest()[:16]}"
        with _registry_lock:
            known = {each["model"].lower() for each in TextEmbedding.list_supported_models()}
            if self.model.lower() in known and not (self._model_file or self._pooling):
                return self.model
            if alias not in known:
                TextEmbedding.add_custom_model(
                    alias,
                    pooling=PoolingType.CLS if self._pooling == "cls" else PoolingType.MEAN,
                    normalization=True,
                    sources=ModelSource(hf=self.model),
                    dim=0,  # only descriptive, and unknown until the model has run
                    model_file=self._model_file or MODEL_FILES[0],
                )
        return alias


def _folder_of(model: str | os.PathLike[str]) -> Path | None:
    """The folder that `model` names, or None for a hub name. A mistyped path is never sent to the hub."""
    path = Path(model).expanduser()
    if path.is_dir():
        return path.resolve()
    if not isinstance(model, str) or path.is_absolute() or model.startswith(".") or len(path.parts) > 2:
        raise ConfigError(f"The model folder {os.fspath(model)!r} does not exist. Give a folder or an 'owner/name'.")
    return None


def _model_file_in(folder: Path, model_file: str | None) -> str:
    candidates = (model_file,) if model_file else MODEL_FILES
    for name in candidates:
        if (folder / name).is_file():
            return name
    raise ConfigError(f"{str(folder)!r} holds no {' or '.join(candidates)}. Name the ONNX file with model_file=.")
