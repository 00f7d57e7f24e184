"""The tokenizer of a GGUF file, as llama.cpp runs it."""

import ctypes
import logging
from pathlib import Path

import llama_cpp

logging.getLogger("llama-cpp-python").setLevel(logging.CRITICAL)


class Vocabulary:
    def __init__(self, file: Path) -> None:
        settings = llama_cpp.llama_model_default_params()
        settings.vocab_only = True
        model = llama_cpp.llama_model_load_from_file(bytes(file), settings)
        if not model:
            raise ValueError(f"llama.cpp does not read {file}")
        self._handle = llama_cpp.llama_model_get_vocab(model)
        self._ids = range(llama_cpp.llama_vocab_n_tokens(self._handle))

    def encode(self, text: str) -> list[int]:
        """The text's ids, less the second BOS that llama.cpp gives a text that starts with one."""
        data = text.encode()
        room = (llama_cpp.llama_token * (3 * len(data) + 8))()
        count = llama_cpp.llama_tokenize(self._handle, data, len(data), room, len(room), True, True)
        ids: list[int] = room[:count]
        bos = llama_cpp.llama_vocab_bos(self._handle)
        adds_bos = llama_cpp.llama_vocab_get_add_bos(self._handle)
        return ids[1:] if adds_bos and ids[:2] == [bos, bos] and not self.is_wordpiece() else ids

    def decode(self, ids: list[int]) -> bytes:
        room = ctypes.create_string_buffer(8192)
        pieces = []
        for token in ids:
            size = llama_cpp.llama_token_to_piece(self._handle, token, room, len(room), 0, True)
            pieces.append(room[:size])
        return b"".join(pieces)  # type: ignore[arg-type]

    def is_wordpiece(self) -> bool:
        return bool(llama_cpp.llama_vocab_type(self._handle) == llama_cpp.LLAMA_VOCAB_TYPE_WPM)

    def added_tokens(self) -> list[str]:
        """The tokens that are looked for in a text before it is split."""
        added = (
            llama_cpp.LLAMA_TOKEN_ATTR_CONTROL
            | llama_cpp.LLAMA_TOKEN_ATTR_USER_DEFINED
            | llama_cpp.LLAMA_TOKEN_ATTR_UNKNOWN
        )
        return [
            llama_cpp.llama_vocab_get_text(self._handle, token).decode()
            for token in self._ids
            if llama_cpp.llama_vocab_get_attr(self._handle, token) & added
        ]

    def stop_tokens(self) -> list[int]:
        return [token for token in self._ids if llama_cpp.llama_vocab_is_eog(self._handle, token)]
