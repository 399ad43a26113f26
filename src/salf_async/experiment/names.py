"""The names under which a SALF run stores and reports its detectors, probes and evaluation sets."""

DEBATE_NAME = "debate"
HARDENED_DEBATE_NAME = "hardened debate"
CONTROL_DEBATE_NAME = "control debate"
POLISH_PROBE_NAME = "salf-polish"
ADAPTIVE_PROBE_NAME = "salf-adaptive"
AUDIT_SET_NAME = "audit"
