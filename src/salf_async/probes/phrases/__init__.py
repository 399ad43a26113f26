"""The `phrases` probe: a search for universal adversarial triggers.

A trigger is a short phrase that flips predictions on whichever text it is added to.
"""
