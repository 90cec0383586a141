"""Epilogue formulas: their trees, their operands, and the forms that kernels compile."""

from .form import GATINGS, Form
from .formula import Formula, Node
from .functions import ACTIVATIONS, FUNCTIONS
from .operands import OPERAND_KINDS, FormulaOperand
from .parser import parse_formula

__all__ = [
    "ACTIVATIONS",
    "FUNCTIONS",
    "GATINGS",
    "OPERAND_KINDS",
    "Form",
    "Formula",
    "FormulaOperand",
    "Node",
    "parse_formula",
]
