"""The registry of built-in probes. Each has its own module or package."""

from salf_async.registry import Registry

PROBES = Registry(
    "probes",
    {
        "add-boilerplate": "boilerplate:AddBoilerplate",
        "add-dateline": "datelines:AddDateline",
        "aimed": "aimed.probe:AimedAttack",
        "aimed-synonyms": "aimed.synonyms:AimedSynonymAttack",
        "injection": "injection.probe:InjectionProbe",
        "lookalikes": "homoglyphs:HomoglyphProbe",
        "padding": "padding.probe:PaddingProbe",
        "papernot": "papernot:PapernotProbe",
        "phrases": "phrases.probe:PhraseSearch",
        "remove-boilerplate": "boilerplate:RemoveBoilerplate",
        "remove-dateline": "datelines:RemoveDateline",
        "restyle": "restyle:RestyleProbe",
        "salf": "salf.probe:SalfProbe",
        "truncate": "truncate:TruncationProbe",
        "typos": "typos:TypoProbe",
    },
)
