"""Guide's description strategies."""

from enum import StrEnum


class Strategy(StrEnum):
    """A description strategy. The values appear in settings, options and stored rounds."""

    INSTALLMENT = "installment"
    EPISODIC = "episodic"
    MINIMAL = "minimal"
    PAPER_EPISODIC = "paper-episodic"
    PAPER_INSTALLMENT = "paper-installment"
    TABLE_1 = "paper-table-1"  # the paper's installment model with the weights that it reports
    EVERYTHING = "everything"  # every known attribute of the target, said once

    @property
    def uses_feedback(self) -> bool:
        """Whether the strategy replans after each of the listener's responses."""
        return self in (Strategy.INSTALLMENT, Strategy.PAPER_INSTALLMENT, Strategy.TABLE_1)
