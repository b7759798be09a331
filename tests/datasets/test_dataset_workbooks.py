"""A spreadsheet's cell reads as it is shown."""

from datetime import date, datetime, time, timedelta

import pytest
from openpyxl import Workbook
from openpyxl.utils.datetime import MAC_EPOCH

from agent_evals import Dataset, UsageError

DAY = date(2031, 3, 9)


def saved(value, number_format, column="expected", edit=lambda book: None):
    book = Workbook()
    book.active.append(["input", column])
    book.active.append(["What is it?", value])
    book.active["B2"].number_format = number_format
    edit(book)
    book.save("cases.xlsx")
    return Dataset.load("cases.xlsx").cases


@pytest.mark.parametrize(
    ("value", "number_format", "shown"),
    [
        (2 / 3, "0.0%", "66.7%"),
        (1249.5, '"$"#,##0.00', "$1,249.50"),
        (1249.5, "#,##0.00\\ [$€-407]", "1,249.50 €"),
        (-5.5, "#,##0.00_);[Red](#,##0.00)", "(5.50)"),
        (48000, "#,##0", "48,000"),
        (2.675, "0.00", "2.68"),
        (0.75, "# ?/?", "3/4"),
        (4207, "000\\-0000", "000-4207"),
        (12345678901234, "General", "12345678901234"),
        (0.00002, "General", "0.00002"),
        (42, ";;;", "42"),
        ("12", '"No. "@', "No. 12"),
        (True, "0.00", "TRUE"),
        (DAY, "dd/mm/yyyy", "09/03/2031"),
        (DAY, "dd.mm.yyyy", "09.03.2031"),
        (DAY, "[$-407]dd\\.mm\\.yy;@", "09.03.31"),
        (DAY, "[$-409]mmmm d, yyyy", "March 9, 2031"),
        (DAY, "mm-dd-yy", "2031-03-09"),
        (DAY, "[$-F800]dddd, mmmm dd, yyyy", "2031-03-09"),
        (time(14, 24), "h:mm AM/PM", "2:24 PM"),
        (timedelta(hours=36), "[h]:mm", "36:00"),
        (501, "00000", "00501"),
        (0.07, "0%", "7%"),
        (-0.001, "0.00", "0.00"),
        (999.996, "#,##0.00", "1,000.00"),
        (1.5, "0.0##", "1.5"),
        (2_450_000, '0.0,,"M"', "2.5M"),
        (-5, '[>=1000]0.0,"K";0', "-5"),
        (8005550123, "[<=9999999]###\\-####;\\(###\\)\\ ###\\-####", "(800) 555-0123"),
        (0, '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_);_(@_)', "$-"),
        (99_999.5, "0.00E+00", "1.00E+05"),
        (2.3, "# ?/8", "2 2/8"),
        (12, 'General" kg"', "12 kg"),
        (DAY, "dddd d mmm", "Sunday 9 Mar"),
        (DAY, 'yyyy"年"m"月"d"日"', "2031年3月9日"),
        (datetime(2031, 3, 9, 0, 5, 45), "m/d/yyyy h:mm AM/PM", "3/9/2031 12:05 AM"),
        (time(0, 1, 2, 360_000), "mm:ss.0", "01:02.4"),
    ],
)
def test_a_cell_counts_as_the_text_that_it_shows(value, number_format, shown):
    assert saved(value, number_format)[0].expected.output == shown


@pytest.mark.parametrize(
    ("value", "number_format"),
    [
        (DAY, "[$-407]d. mmmm"),
        (DAY, "[$-1170401]yyyy"),
        (5, "[DBNum1]0"),
        (1e300, "0.00"),
        (5, "[$-2000000]0"),
        (5, "[>9]0"),
        (DAY, "bbbb-mm"),
        (time(9), "dd/mm/yyyy"),
    ],
)
def test_a_format_that_cannot_be_followed_is_refused(value, number_format):
    with pytest.raises(UsageError, match="cell B2: its number format"):
        saved(value, number_format)


def test_dates_that_count_from_1904():
    (case,) = saved(DAY, "d mmm yyyy", edit=lambda book: setattr(book, "epoch", MAC_EPOCH))
    assert case.expected.output == "9 Mar 2031"


@pytest.mark.parametrize(
    ("value", "built_in", "read"),
    [(DAY, 31, "2031-03-09"), (DAY, 58, "2031-03-09"), (time(14, 24), 32, "14:24")],
)
def test_a_built_in_date_format_of_east_asia_gives_no_serial_number(value, built_in, read):
    def edit(book):
        book.active["B2"]._style.numFmtId = built_in

    assert saved(value, "General", edit=edit)[0].expected.output == read


def test_a_field_that_is_a_date_or_a_number_keeps_its_value():
    assert saved(DAY, "dd/mm/yy", "Last updated")[0].last_updated == "2031-03-09"
    assert saved(4, '0 "steps"', "max_steps")[0].expected.max_steps == 4


def test_a_sheet_with_a_questions_header_is_not_passed_over():
    def edit(book):
        sheet = book.create_sheet("More")
        sheet.append(["Questions", "Ground truth"])
        sheet.append(["Which river?", "The Leie."])

    with pytest.raises(UsageError, match=r"More.*'Questions'; did you mean 'question'"):
        saved("a", "General", edit=edit)
    assert Dataset.load("cases.xlsx", keys={"Questions": "input"}).cases[1].input == "Which river?"
