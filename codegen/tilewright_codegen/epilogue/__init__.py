"""The one epilogue of all families: its terms, its kernel arguments and its source."""

from .kernel import Epilogue
from .terms import EpilogueTerms

__all__ = ["Epilogue", "EpilogueTerms"]
