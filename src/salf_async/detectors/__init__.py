"""The registry of detectors. Each is a module or a package, with one entry here."""

from salf_async.registry import Registry

DETECTORS = Registry(
    "detectors",
    {
        "arg": "arg.detector:ArgDetector",
        "arg-d": "arg.distilled:DistilledArgDetector",
        "cascade": "cascade.detector:CascadeDetector",
        "certified": "certified.detector:CertifiedFactory",
        "crossdomain": "crossdomain.detector:CrossDomainDetector",
        "debate": "debate.detector:DebateDetector",
        "disco": "disco.detector:DiscoDetector",
        "endef": "endef:EndefDetector",
        "hf": "hf:HuggingFaceDetector",
        "http": "http.detector:HttpDetector",
        "llm": "llm:SinglePromptDetector",
        "lstm": "lstm:LstmDetector",
        "ngram": "ngram:NgramDetector",
        "python": "python.detector:PythonDetectorFactory",
        "robust": "robust.detector:RobustDetector",
        "video": "video.detector:VideoDetector",
    },
)
