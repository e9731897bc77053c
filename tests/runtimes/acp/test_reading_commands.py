import pytest

from acptree.runtimes.acp.guard.reading_commands import only_reads


@pytest.mark.parametrize(
    "line",
    ["ls", "rg -n 'a|b;$(c)' src | head -20", 'cat "my file" && wc -l é.txt', "sed -n '1,$p' a", "find . -name '*.py'"],
)
def test_a_line_that_only_reads(line):
    assert only_reads(line)


@pytest.mark.parametrize(
    "line",
    [
        "",
        "rm a",
        "./cat a",
        "cat a > b",
        "cat a\nrm a",
        "cat a; rm a",
        "cat a & rm a",
        "cat $(rm a)",
        'cat "`rm a`"',
        "cat 'a\\' '; rm a #'",
        "PATH=. cat a",
        "rg *",
        "rg --pre=sh a",
        "rg '--p're sh a",
        "find . -delete",
        "find . -execdir rm a ';'",
        "sed -n 1p -i a",
        "sed -n '1w b' a",
    ],
)
def test_a_line_that_may_do_more(line):
    assert not only_reads(line)
