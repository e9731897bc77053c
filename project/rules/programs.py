"""What is known of programs by their names."""

import os
import re


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# The shell's own words, which can come before a command's program.
KEYWORDS = _names("! { } if then elif else fi while until do done esac coproc")
COMPOUND = KEYWORDS | _names("for select case in function [[ ]]")

SHELLS = _names("sh bash dash ash zsh ksh mksh fish csh tcsh nu pwsh powershell cmd eval source . trap")
PRINTERS = _names("echo printf yes")
# These change no file that they are given.
READERS = PRINTERS | _names(
    "cat head tail wc grep egrep fgrep rg ls stat du diff cmp cut tr nl jq od basename dirname realpath readlink "
    "which whereis type help cd pwd test [ [[ true false for"
)
# These create the files that they are given.
WRITERS = _names("touch mkdir tee cp mv ln")
# These run nothing, so their arguments and their input are only text.
INERT = READERS | WRITERS | _names("sort uniq")
# These take a message that may be about anything.
TAKE_MESSAGES = _names("git gh glab hg jj svn")
# These do not run what they read from a pipe or a file.
FILTERS = TAKE_MESSAGES | _names("sed awk rm")

DELETE = _names("rm rmdir unlink shred truncate dd mv cp ln tee trash del chmod chown kill pkill killall mkfs rimraf")
RUN_OTHERS = SHELLS | _names(
    "sudo doas su env command builtin exec time nice ionice nohup setsid stdbuf timeout xargs parallel find fd watch "
    "flock chroot strace gdb tmux screen at crontab systemctl open xdg-open start busybox sed awk gawk tar unzip "
    "python py pypy node ruby perl php lua java rscript deno tsx ts-node npx pnpx bunx uvx pipx osascript vi vim nvim "
    "sqlite alias export declare typeset local readonly set shopt hash enable let read mapfile printf test [ "
    "cd pushd popd man less"
)
USE_NETWORK = _names(
    "curl wget ssh scp sftp rsync ftp nc ncat socat telnet ping dig http https gh glab aws gcloud az kubectl helm "
    "terraform docker podman psql mysql redis-cli mongosh apt apt-get dnf yum pacman brew twine"
)
HAVE_SUBCOMMANDS = _names(
    "git hg jj svn npm pnpm yarn bun cargo go uv pip poetry pdm hatch conda mamba micromamba gem bundle composer "
    "dotnet mvn gradle gradlew make just rake mix"
)
RUN_SCRIPTS = _names("npm pnpm yarn bun")
# Most of git's other subcommands can discard work, reach a remote or run a program.
MILD_IN_GIT = _names(
    "add blame commit describe diff log ls-files ls-tree merge-base rev-list rev-parse shortlog show status"
)
RISKY_SUBCOMMANDS = _names(
    "rm remove delete del destroy drop clean prune purge reset revert uninstall cache run exec x dlx eval shell tool "
    "env config create init install i ci add get download update upgrade sync lock mod push pull fetch clone publish "
    "upload deploy release login pip"
)


def bare(program: str) -> str:
    """Return a program's name without its folder. Many file systems ignore the case of letters."""
    return re.split(r"[/\\]", program)[-1].lower().removesuffix(".exe")


def is_bash(shell: str) -> bool:
    """Return whether a shell, given by its name or its path, is bash. Under another name, bash has other rules."""
    real = os.path.realpath(shell) if os.path.isabs(shell) else shell
    return bare(shell) == "bash" and bare(real).startswith("bash")
