from hypothesis import given
from hypothesis import strategies as st

from acptree.protocol.diffs import apply, excerpts, git_patch, read_patch
from acptree.protocol.events import Diff

LINES = st.lists(st.sampled_from(["a\n", "b\n", "\n", "-- c\n", "++ d\n", "\\ e\n", "f\u2028g\n"]), max_size=30)
TEXTS = st.builds(lambda lines, end: "".join(lines) + end, LINES, st.sampled_from(["", "last"]))


@given(TEXTS, TEXTS)
def test_a_patch_that_we_write_reads_back_as_the_same_change(old, new):
    assert apply(read_patch(git_patch(Diff("/a b", old, new))).get("/a b", []), old) == new


def test_scattered_changes_to_a_long_file_make_a_patch_of_just_those_lines():
    lines = [f"line {number}\n" if number % 3 else "\n" for number in range(30_000)]
    changed = [line.upper() if number % 300 == 1 else line for number, line in enumerate(lines)]
    patch = git_patch(Diff("/a", "".join(lines), "".join(changed)))
    assert patch.count("\n-line") == 100
    assert patch.count("\n+LINE") == 100
    assert patch.count("\n@@") == 100
    assert "\n-\n" not in patch


def test_a_patch_is_in_gits_format_with_absolute_paths():
    assert git_patch(Diff("/p/new", None, "x")) == (
        "diff --git /p/new /p/new\nnew file mode 100644\n--- /dev/null\n+++ /p/new\n"
        "@@ -0,0 +1,1 @@\n+x\n\\ No newline at end of file\n"
    )


def test_an_excerpt_keeps_its_place_in_the_file():
    patch = "--- a\n+++ a\n@@ -40,2 +40,2 @@\n keep\n-old\n+new\n"
    [excerpt] = excerpts("/a", read_patch(patch)["a"])
    assert git_patch(excerpt).endswith("@@ -40,2 +40,2 @@\n keep\n-old\n+new\n")


def test_a_patch_does_not_apply_to_other_text():
    assert apply(read_patch(git_patch(Diff("/a", "one\n", "two\n")))["/a"], "three\n") is None
