"""Commits that were made in a checkout which has since switched away from them. All of it blocks."""

from itertools import pairwise

from acptree.project.user_git import git

SWITCH = "checkout: "
MAKE_NO_COMMIT = (SWITCH, "reset: ", "clone: ")


def left_commits(folder: str, *kept_in: str) -> list[str]:
    """Return the last commit of each such line of work, unless HEAD or one of the revisions `kept_in` has it.

    A commit that was amended, rebased or reset away was not left, but replaced.
    """
    log = git(folder, "log", "--walk-reflogs", "--no-show-signature", "--format=%H %gs", "HEAD", "--")
    moves = [line.partition(" ")[::2] for line in reversed(log.split("\n"))]
    made = {commit for commit, how in moves if how and not how.startswith(MAKE_NO_COMMIT)}
    left = set()
    for (old, _), (new, how) in pairwise(moves):
        if how.startswith(SWITCH):
            left.add(old)
            left.discard(new)
    left &= made
    lacking = git(folder, "rev-list", *left, "--not", "HEAD", *kept_in, "--").split() if left else []
    return [commit for commit in lacking if commit in left]


def branch_with(folder: str, commit: str) -> str | None:
    return (
        git(folder, "for-each-ref", "--count=1", "--format=%(refname:lstrip=2)", f"--contains={commit}", "refs/heads")
        or None
    )
