"""The workflow languages, by the name that a run stores. Each gets a submission in turn; the last takes any."""

from piewfd.engine.launch.language import Language
from piewfd.languages.graph.language import GraphLanguage
from piewfd.languages.script.language import ScriptLanguage

LANGUAGES: dict[str, type[Language]] = {"dot": GraphLanguage, "javascript": ScriptLanguage}
