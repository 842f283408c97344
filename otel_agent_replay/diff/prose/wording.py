"""What small models overlook in a rewording: its tense and force, and single words that were swapped."""

import re

from otel_agent_replay.diff.prose import facts

# The models take "will be refunded" and "may be refunded" for "was refunded".
_MOODS = {
    "a possibility": r"may|might|could(?!n| not| you)|maybe|perhaps|p\w+[ia]bly|likely|should|unsure|seems?|appears?",
    "a condition": r"if|unless|provided|as long as|until|once",
    "a future": r"will|won't|\w+'ll|going to|shall|about to|soon",
    "a permission": r"can(?!'t| not)|(?<!not )able to",
    "a duty": r"must|(have|has|needs?) to|required",
    "an attempt": r"tr(y|ie[sd]|ying)|attempt\w*|almost|nearly",
    "a restriction": r"only|partial\w*|partly|some|most|temporar\w+|except",
    "something under way": r"being|becom\w+|beg[iau]n\w*|start\w*",
    "something earlier": r"already|still|yet|previously|had|used to",
}
_SMALL_WORDS = frozenset(
    """
    a an the i we you your yours our my me us it its this that these those there is are was were be been has have had
    do does did of to for in on at by with from as and or so but because since not no cannot any get got will now
    please sorry unfortunately
    """.split()
)
# "Grew by 12%" is not "grew to 12%", nor "valid for a week" "valid in a week".
_BEFORE_A_FACT = re.compile(r"\b(by|to|from|for|in|within|until|since|before|after|over|under)\s+(\S+)")
_NEGATED = re.compile(r"\b(?:un(?!able|der|fortunate|i|less|til)|non-?)\w+")


def doubts(one: str, other: str) -> list[str]:
    texts = [text.replace("’", "'") for text in (one, other)]
    found = [
        f"only one states {mood}"
        for mood, words in _MOODS.items()
        if len({bool(re.search(rf"(?i)\b(?-i:(?!May))({words})\b", text)) for text in texts}) > 1
    ]
    before = [_prepositions(text) for text in texts]
    found += [
        f"one says {word} {fact} and the other {before[1][fact]} {fact}"
        for fact, word in before[0].items()
        if before[1].get(fact, word) != word
    ]
    negated = [set(_NEGATED.findall(text.lower())) for text in texts]
    found += [f"only one says {word}" for word in sorted(negated[0] ^ negated[1])]
    found += [] if facts.are_in_one_order(one, other) else ["names or numbers have changed places"]
    is_latin = not any(letter.isalpha() and ord(letter) > 0x24F for letter in one + other)
    return found + ([] if is_latin else ["the models know only English"])


def has_swapped_words(one: str, other: str) -> bool:
    """Whether each has a word with a meaning of its own that the other lacks."""
    ones, others = _stems(one), _stems(other)
    return bool(ones - others and others - ones)


def _stems(text: str) -> set[str]:
    words = re.findall(r"[^\W\d_]+(?:['’]\w+)?", text.lower())
    return {re.sub(r"(ing|ed|es|s|e|d)$", "", word) for word in words if _has_meaning(word)}


def _has_meaning(word: str) -> bool:
    return word.isalpha() and word not in _SMALL_WORDS and not facts.is_quantity(word)


def _prepositions(text: str) -> dict[str, str]:
    return {fact: word for word, after in _BEFORE_A_FACT.findall(text) for fact in facts.of(f"a {after}")}
