"""The one epilogue of all families: its terms, its kernel arguments and its source."""

from .kernel import LIKE_OUT, Epilogue, form_tag
from .terms import EpilogueTerms, OperandTerms, operand_rule, with_formula

__all__ = ["LIKE_OUT", "Epilogue", "EpilogueTerms", "OperandTerms", "form_tag", "operand_rule", "with_formula"]
