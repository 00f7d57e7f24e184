"""Seeded lines of text that reach every branch of a tokenizer."""

import random
import unicodedata
from collections.abc import Callable, Sequence

_ENGLISH = (
    "the of and to in is that it for on with as was at by this from or an be are not you we they "
    "hello world user assistant system model server token reply question answer stage actor "
    "morning river mountain library quickly thinking between international understanding HTTP"
)
_FOREIGN = (
    "café naïve Straße İstanbul ǅungla Việt Ångström привет Москва ελληνικά שלום مرحبا كَتَبَ "
    "नमस्ते क़िला বাংলা தமிழ் สวัสดี 你好 世界 语言模型 "
    "東京 こんにちは カタカナ ｶﾞｷﾞ 안녕하세요 한국어 𠮷野家 ﬁne"
)
_CONTRACTIONS = "'s 't 're 've 'm 'll 'd 'S 'LL 'Re '\u017f \u2019s"
WORDS, FOREIGN, CONTRACTIONS = _ENGLISH.split(), _FOREIGN.split(), _CONTRACTIONS.split()
CODE = [
    "def {0}({1}, *args):\n    return {1}[{2}:] + '{0}'\n",
    "\tif ({0} != nullptr && {1}->size() >= {2}) {{\r\n\t\t++{0};\r\n\t}}",
    '{{"{0}": [{2}, -{2}.5e-3], "{1}": null}}',
    '<a href="https://example.com/{0}/{1}?id={2}#top">{0}</a>',
    "SELECT {0}_id FROM {1} WHERE x<>{2};\n\n",
    "// {0}/{1} ==========\n/* {2} */\n/",
    "| {0} | {1} |\n|---|---:|\n  - **{2}**",
]
EMOJI = [
    *"😀🚀🧠🫠🫨©™",
    "👍🏽",
    "🇯🇵",
    "\u2764\ufe0f",
    "1\ufe0f\u20e3",
    "👨\u200d👩\u200d👧",
]
# With characters that only some regex engines count as white space.
SPACES = (
    "      \t\t\n\n\n\r\v\f\x00\x1c\x1f\x7f\x85\xa0\xad\u1680\u180e\u2003\u2009\u200b\u200d"
    "\u2028\u2029\u202f\u205f\u2060\u2581\u3000\ufeff\ufffd"
)
NUMERALS = "0123456789٣٤५६７８²½Ⅷ①〇"
MARKS = "\u0300\u0301\u0308\u030a\u0323\u0327\u0334\u0344\u05b0\u093c\u0f73\u20dd\u3099"
COMPOSING = "aeoAE\u212b\u2126\u1e9b\u304b\u0958\u1100\u1161\u11a7\u11a8\uac00\u0b47\u0b3e"


def prose(rng: random.Random) -> str:
    cases: list[Callable[[str], str]] = [str, str, str, str.title, str.upper]
    words = [rng.choice(cases)(rng.choice(WORDS)) for _ in range(9)]
    return " ".join(words[: rng.randint(1, 9)]) + rng.choice(["", ".", ",", "?", "!", "...", ":\n"])


def _run(rng: random.Random, alphabet: Sequence[str], longest: int) -> str:
    return "".join(rng.choices(alphabet, k=rng.randint(1, longest)))


def _any_character(rng: random.Random) -> str:
    while True:
        character = chr(rng.randrange(rng.choice([0x250, 0x3400, 0x10000, 0x20000])))
        if unicodedata.category(character) not in ("Cn", "Cs"):
            return character


def varied_lines(count: int, seed: int, added_tokens: Sequence[str] = ()) -> list[str]:
    rng = random.Random(seed)
    parts: list[Callable[[], str]] = [
        lambda: prose(rng),
        lambda: rng.choice(WORDS) + rng.choice(CONTRACTIONS),
        lambda: "".join(word.title() for word in rng.sample(WORDS, 3)),
        lambda: rng.choice(CODE).format(*rng.sample(WORDS, 2), rng.randrange(10**6)),
        lambda: rng.choice(["", " ", "\u3002"]).join(rng.sample(FOREIGN, 3)),
        lambda: unicodedata.normalize("NFD", rng.choice(FOREIGN)),
        lambda: _run(rng, EMOJI, 3),
        lambda: _run(rng, SPACES, 5),
        lambda: _run(rng, NUMERALS, 8),
        lambda: _run(rng, COMPOSING + MARKS, 6),
        lambda: _run(rng, "!\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~", 5),
        lambda: rng.choice(" \n\t=-a0") * rng.randint(2, 70),
        lambda: "".join(_any_character(rng) for _ in range(rng.randint(1, 5))),
    ]
    if added_tokens:
        parts += [lambda: rng.choice(added_tokens)] * 2 + [lambda: rng.choice(added_tokens)[:-1]]
    return [
        "".join(rng.choice(parts)() + rng.choice(["", " "]) for _ in range(rng.randint(1, 7)))
        for _ in range(count)
    ]
