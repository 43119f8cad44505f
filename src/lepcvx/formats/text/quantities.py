"""Parsing of text such as P(Cancer | Test) to a quantity over the declared variables."""

import re
from collections.abc import Iterable
from functools import cached_property
from itertools import pairwise

from lark import UnexpectedToken

from lepcvx.errors import InputError, LimitError, quote_excerpt, suggest_spelling
from lepcvx.evidence import (
    ALWAYS,
    AccuracyIndex,
    Arithmetic,
    Contrast,
    Formula,
    Is,
    Or,
    Probability,
    Quantity,
    Query,
    Variable,
)
from lepcvx.evidence.formula import MAX_DEPTH, normalize_name
from lepcvx.formats.names import (
    BRACES_PATTERN,
    IDENTIFIER_PATTERN,
    LEVEL_PATTERN,
    OPERATOR_KEYWORDS,
    QUOTED_PATTERN,
    normalize_spaces,
    unquote_name,
)
from lepcvx.formats.text.arithmetic import parse_arithmetic
from lepcvx.formats.text.comparisons import (
    COMPARISON_PATTERN,
    INEQUALITY_SIGN,
    parse_comparison,
    parse_level_test,
)
from lepcvx.formats.text.function_names import PROBABILITY_PREFIX_PATTERN, split_function_name
from lepcvx.formats.text.grammar import ACCURACY_FUNCTIONS, compile_shape

MAX_TOKENS = 50_000
MAX_LIST_LENGTH = 10_000

_NAME_PATTERN = rf"{IDENTIFIER_PATTERN}|{QUOTED_PATTERN}"
_VALUE_PATTERN = rf"{QUOTED_PATTERN}|{LEVEL_PATTERN}"
_EQUALITY_PATTERN = r"==?|!=|≠"
_MEMBERSHIP_PATTERN = r"(?i:not\s++in|in)|[∈∉]"
_LEVEL_TEST = re.compile(
    rf"({_NAME_PATTERN})\s*+"
    rf"(?:({_EQUALITY_PATTERN})\s*+({_VALUE_PATTERN})|({_MEMBERSHIP_PATTERN})\s*+({BRACES_PATTERN}))"
)
# A name with its level test is one lexeme. There are no capturing groups, so `findall` returns lexemes.
_LEXEME = re.compile(
    rf"(?i:vs)\.|(?:{_NAME_PATTERN})"
    rf"(?:\s*+(?:(?:{_EQUALITY_PATTERN})\s*+(?:{_VALUE_PATTERN})|(?:{_MEMBERSHIP_PATTERN})\s*+{BRACES_PATTERN}))?"
    r"|&&|\|\||/\\|\\/|\S"
)
_LEXEME_OR_COMPARISON = re.compile(f"{COMPARISON_PATTERN}|{_LEXEME.pattern}")
# In `Sit = high vs low` and `Age >= 65 vs < 40`, the reference omits the name of the variable.
_ABBREVIATED_REFERENCE = re.compile(
    rf"(?<![\w\"])(?P<name>{_NAME_PATTERN})\s*+[=<>≤≥]++\s*+(?:{_VALUE_PATTERN})\s++(?i:vs\.?|versus)\s++"
    rf"(?P<reference>(?P<sign>[<>≤≥]=?\s*+)?(?:{_VALUE_PATTERN}))\s*+[)\]]$"
)
_SYMBOL_KINDS = {
    **dict.fromkeys(("&", "&&", ",", "∧", "⋀", "∩", "*", "∗", "^", "·", "⋅", "×", "/\\"), "AND"),
    **dict.fromkeys(("∨", "⋁", "∪", "\\/"), "OR"),
    **dict.fromkeys("~!¬∼", "NOT"),
    **dict.fromkeys("|∣", "GIVEN"),
    **dict.fromkeys("([", "("),
    **dict.fromkeys(")]", ")"),
}
_SYMBOL_HINTS = {
    "+": "write the name alone for a positive result, & for both and OR for either",
    "-": "write NOT before a name to negate it",
    "||": "write OR for either of two, or one | for a condition",
    "%": "write a cut-off as a plain number",
    "/": "write | for a condition",
    "=": "a level test is written like Stage = II, and the value follows the closing bracket",
}
_SYNTAX_HINT = "write it like P(A & NOT B | C)"

# A terminal of the grammar, and its formula if the terminal is "event". The test in `auc` is a variable.
type FormulaToken = tuple[str, Formula | Variable | None]


class QuantityParser:
    """Parses and caches quantities over `variables`. `name in parser` tests whether a name is declared."""

    def __init__(self, variables: Iterable[Variable] = ()) -> None:
        self._variables = {normalize_name(variable.name): variable for variable in variables}
        self._tokens: dict[str, FormulaToken] = {
            symbol: (kind, None) for symbol, kind in _SYMBOL_KINDS.items()
        }
        self._tokens |= {"⊤": ("event", ALWAYS), "⊥": ("event", Or(()))}
        self._quantities: dict[str, Quantity] = {}

    def __contains__(self, name: str) -> bool:
        return normalize_name(name) in self._variables

    def is_near_variable_name(self, word: str) -> bool:
        """Return whether `word` is a declared name with one character inserted, deleted or replaced."""
        return 3 <= len(word) <= 40 and not self._deletion_index.isdisjoint(
            _list_deletions(normalize_name(word))
        )

    @cached_property
    def _deletion_index(self) -> set[str]:
        return {variant for name in self._variables if len(name) <= 40 for variant in _list_deletions(name)}

    def parse_quantity(self, text: str) -> Quantity:
        """Parse `text` as a probability, a contrast, or arithmetic on those."""
        quantity = self._quantities.get(text)
        if quantity is None:
            try:
                quantity = self._parse_call(text)
            except InputError:
                # In a formula * means AND, so text is arithmetic only if it is not a valid formula.
                quantity = parse_arithmetic(text, self._parse_call)
                if quantity is None:
                    raise
            self._quantities[text] = quantity
        return quantity

    def parse_figure_quantity(self, text: str) -> Probability | Contrast:
        """Parse `text` as the quantity of a figure, which cannot be arithmetic."""
        quantity = self.parse_quantity(text)
        if isinstance(quantity, AccuracyIndex):
            raise InputError(
                f"{quantity.measure} is for queries; give the sensitivity and specificity at each cut-off"
            )
        if isinstance(quantity, Arithmetic):
            raise InputError("arithmetic is for queries; give each quantity as a figure of its own")
        return quantity

    def parse_formula(self, label: str, text: str) -> Formula:
        """Parse `text`, the argument of the directive `label`, as an event with no condition."""
        quantity = self.parse_quantity(text)
        if not isinstance(quantity, Probability) or quantity.given != ALWAYS:
            raise InputError(f"`{label}:` takes a formula with no condition; write & for |, or OR")
        return quantity.event

    def parse_variable_list(self, text: str) -> list[Variable]:
        """Parse a list such as `Ill, "X-ray" & Heart failure`. An unquoted name may contain spaces."""
        if len(text) > MAX_LIST_LENGTH:
            raise LimitError(
                f"a list of variables may have at most {MAX_LIST_LENGTH:,} characters; name fewer"
            )
        variables = []
        for item in re.findall(rf"(?:{QUOTED_PATTERN}|[^,;&])++", text):
            words = re.findall(rf'{QUOTED_PATTERN}|[^\s"]++|"', item)
            while words:
                name, word_count = self._match_longest_name(words)
                if unquote_name(name) in self or not re.search("[=<>≤≥~!]|^(?i:not|and|in)$", name):
                    variables.append(self.get_variable(name))
                elif normalize_name(name) != "and":
                    raise InputError(
                        "name only variables here, with no level or cut-off, "
                        f"not {quote_excerpt(text.strip())}"
                    )
                words = words[word_count:]
        return variables

    def get_variable(self, word: str) -> Variable:
        """Return the variable named `word`, which may be quoted."""
        name = unquote_name(word)
        if name in self:
            return self._variables[normalize_name(name)]
        if name == word and not re.fullmatch(IDENTIFIER_PATTERN, word):
            hint = _SYMBOL_HINTS.get(word, _SYNTAX_HINT)
            raise InputError(f"{quote_excerpt(word)} cannot stand here; {hint}")
        keywords = ["sensitivity", "specificity", "given", "size", "study", "query", "impossible", "group"]
        keywords += ["auc", "youden"]
        names = [variable.name for variable in self._variables.values()]
        hint = suggest_spelling(name, [*names, *keywords, "NOT", "AND", "bias", "stopping", "maxiter"])
        if not hint or normalize_name(name) in keywords:
            name_list = ", ".join(names[:8]) + (", ..." if len(names) > 8 else "")
            hint = f" The variables are: {name_list}. A remark goes after the value, or after a #."
        raise InputError(f"{quote_excerpt(name)} is not a declared variable.{hint}")

    def _match_longest_name(self, words: list[str]) -> tuple[str, int]:
        """Return (name, word count) for the longest declared prefix of `words`, else for its first word."""
        for word_count in range(20, 0, -1):
            # The table reader replaces the spaces in a heading with underscores.
            for separator in " _":
                name = separator.join(words[:word_count])
                if unquote_name(name) in self:
                    return name, word_count
        return words[0], 1

    def _parse_call(self, text: str) -> Quantity:
        """Parse `text` as one probability, contrast or accuracy measure."""
        function_name, arguments = self._split_call(text)
        if function_name != "P":
            arguments = self._expand_reference(arguments)
        pattern = _LEXEME_OR_COMPARISON if INEQUALITY_SIGN.search(arguments) else _LEXEME
        lexemes = pattern.findall(arguments)
        if len(lexemes) > MAX_TOKENS:
            raise LimitError(f"a formula may have at most {MAX_TOKENS:,} names and signs; shorten it")
        if ("P", "(") in pairwise(lexemes):
            raise InputError("one figure has one P( ); put the whole formula inside it")
        cached_tokens = self._tokens
        tokens = self._tokenize_area_test(lexemes) if function_name == "auc" else []
        tokens += [cached_tokens.get(item) or self._classify_lexeme(item) for item in lexemes[len(tokens) :]]
        kinds = [kind for kind, _ in tokens]
        if len(kinds) > MAX_DEPTH:
            _validate_nesting(kinds)
        if function_name in ACCURACY_FUNCTIONS:
            kinds[_find_argument_separator(function_name, lexemes, kinds)] = "SEPARATOR"
        shape = " ".join([function_name, *kinds])
        try:
            builder = compile_shape(shape)
        except UnexpectedToken as error:
            raise InputError(_explain_syntax_error(error, shape, lexemes, kinds)) from None
        return builder(iter([event for _, event in tokens if event is not None]))

    def _tokenize_area_test(self, lexemes: list[str]) -> list[FormulaToken]:
        """Return the tokens of the opening bracket and the test in the arguments of `auc`."""
        if lexemes[2:3] != [","] or not re.fullmatch(_NAME_PATTERN, lexemes[1]):
            raise InputError("write auc(Test, Condition), with the name of the test alone and no cut-off")
        return [("(", None), ("event", self.get_variable(lexemes[1]))]

    def _split_call(self, text: str) -> tuple[str, str]:
        """Return the function name as the grammar spells it, by default "P", and the remaining text."""
        if text.startswith("P("):
            return "P", text[1:]
        name, arguments = split_function_name(text, self.__contains__)
        if name is None:
            return "P", text
        if not re.fullmatch(PROBABILITY_PREFIX_PATTERN, name):
            return name, arguments
        if name not in self or arguments.startswith(("(", "[")):
            return "P", arguments
        lexeme = _LEXEME.match(arguments)
        if lexeme and lexeme[0] not in ("=", "!", "≠") and self._can_start_event(lexeme[0]):
            raise InputError(f"{name} is also a variable here; write P(...), or {name} & ... for both")
        return "P", text

    def _can_start_event(self, lexeme: str) -> bool:
        kind = OPERATOR_KEYWORDS.get(normalize_name(lexeme), _SYMBOL_KINDS.get(lexeme))
        return lexeme in self or kind == "NOT"

    def _expand_reference(self, arguments: str) -> str:
        """Expand a final `Sit = high vs low` in `arguments` to `Sit = high vs Sit = low`."""
        match = _ABBREVIATED_REFERENCE.search(arguments[-1000:])
        if not match or unquote_name(match["reference"]) in self:
            return arguments
        index = len(arguments) - len(match.string) + match.start("reference")
        return f"{arguments[:index]}{match['name']}{'' if match['sign'] else ' = '}{arguments[index:]}"

    def _classify_lexeme(self, lexeme: str) -> FormulaToken:
        """Return the token for `lexeme`, and cache it."""
        token: FormulaToken
        key = normalize_name(lexeme)
        if test := _LEVEL_TEST.fullmatch(lexeme):
            token = "event", parse_level_test(self.get_variable(test[1]), *test.groups()[1:])
        elif (
            INEQUALITY_SIGN.search(lexeme)
            and lexeme == unquote_name(lexeme)
            and re.fullmatch(COMPARISON_PATTERN, lexeme)
        ):
            token = "event", parse_comparison(lexeme, self.__contains__, self.get_variable)
        elif key in OPERATOR_KEYWORDS:
            token = OPERATOR_KEYWORDS[key], None
        elif key == "given" and lexeme not in self:
            token = "GIVEN", None
        elif key == "vs." or (key in ("vs", "versus") and lexeme not in self):
            token = "VS", None
        else:
            token = "event", self._parse_bare_name(lexeme)
        self._tokens[lexeme] = token
        return token

    def _parse_bare_name(self, name: str) -> Is:
        """Return the event that the variable `name` is true."""
        variable = self.get_variable(name)
        if variable.is_number:
            raise InputError(
                f"{name} is a number; compare it with cut-offs inside P( ), as in P({name} >= 65) or "
                f"P(40 <= {name} < 65). A ratio for each unit of it cannot be pooled"
            )
        if "true" not in variable.levels:
            example = quote_excerpt(f"P({name} = {variable.levels[0]})")
            raise InputError(f"{name} has levels; name one inside P( ), as in {example}")
        return Is(variable.name)


def parse_query(text: str, variables: Iterable[Variable]) -> Query:
    """Parse a query such as "Cancer | Test", "P(Stage = II)" or "sensitivity(Test, Cancer)"."""
    label = normalize_spaces(text).strip()
    try:
        return Query(QuantityParser(variables).parse_quantity(label), label)
    except InputError as error:
        raise error.with_prefix(f"query {quote_excerpt(label)}: ") from None


def _list_deletions(word: str) -> list[str]:
    """Return every single-character deletion of `word`, and `word` itself."""
    return [word[:index] + word[index + 1 :] for index in range(len(word) + 1)]


def _validate_nesting(kinds: list[str]) -> None:
    """Reject a shape whose builder would recurse too deeply. `Evidence` validates the exact depth."""
    depths = [0]
    negation_count = 0
    for kind in kinds:
        if kind == "(":
            depths.append(depths[-1] + negation_count + 1)
        elif kind == ")" and len(depths) > 1:
            depths.pop()
        negation_count = negation_count + 1 if kind == "NOT" else 0
        if depths[-1] + negation_count > MAX_DEPTH:
            raise LimitError(f"a formula may nest at most {MAX_DEPTH} deep; flatten it")


def _find_argument_separator(measure: str, lexemes: list[str], kinds: list[str]) -> int:
    """Return the index of the comma between the test and the condition of an accuracy `measure`."""
    depth = 0
    comma_indices = []
    for index, kind in enumerate(kinds):
        depth += (kind == "(") - (kind == ")")
        if depth == 1 and lexemes[index] == ",":
            comma_indices.append(index)
    if len(comma_indices) != 1:
        raise InputError(f"write {measure}(Test, Condition), with one comma, and & inside either part")
    return comma_indices[0]


def _explain_syntax_error(error: UnexpectedToken, shape: str, lexemes: list[str], kinds: list[str]) -> str:
    """Return the message for lark's `error` in `shape`, in terms of the user's `lexemes`."""
    if kinds.count("(") != kinds.count(")"):
        return f"the brackets do not match; {_SYNTAX_HINT}"
    if error.token.type == "$END":
        return f"a variable is missing; {_SYNTAX_HINT}"
    if error.token == "GIVEN" and kinds.count("GIVEN") > 1:
        return "a figure has one condition; join its parts after the | with & or OR"
    if error.token == "VS":
        return "`vs` names a ratio's one reference group, as in risk ratio(Ill | Dose = high vs Dose = low)"
    lexeme = lexemes[shape.count(" ", 0, error.token.start_pos) - 1]
    return f"{quote_excerpt(lexeme)} cannot stand here; {_SYNTAX_HINT}"
