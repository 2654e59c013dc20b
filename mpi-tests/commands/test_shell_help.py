"""The completions, in real shells, and the manual page, as groff shows it."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from launch import TIMEOUT, program_path, run

# Does what bash does on a tab: looks up the command's function, and calls it.
TAB = """
source <("$1" completions bash)
[[ $(complete -p "$1") =~ -F\\ ([^ ]+) ]] || exit 1
COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
"${BASH_REMATCH[1]}" "$1" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
echo "${COMPREPLY[@]}"
"""


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch):
    (tmp_path / "shardwise").symlink_to(program_path("shardwise"))
    (tmp_path / "flat-field").symlink_to(program_path("flat_field"))
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")


def output(*command, text=None, status=0):
    done = subprocess.run(command, input=text, capture_output=True, text=True, timeout=TIMEOUT)
    assert (done.returncode, bool(done.stderr)) == (status, status != 0), done.stderr
    return done.stderr if status else done.stdout


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("shardwise s", "status store submit"),
        ("shardwise run xrf", "xrf-fit xrf-roi"),
        ("shardwise run xrf-fit scan.h5 --mo", "--model"),
        ("shardwise plan snip scan.h5 --m", "--mask --max-memory --memory-multiplier --merge"),
        ("shardwise run sum --merge v", "virtual"),
        ("shardwise merge out.h5 --compression ", "bitshuffle gzip lzf none zstd"),
        ("shardwise store cr", "create"),
        ("flat-field run flat-field --da", "--darks"),
        ("flat-field run scan.h5 --flat", "--flats"),
    ],
)
def test_bash_completes(typed, offered):
    assert sorted(output("bash", "-c", TAB, "bash", *typed.split(" ")).split()) == offered.split()


@pytest.mark.parametrize("shell", ["zsh", "fish", "elvish", "powershell"])
def test_other_shells_get_the_programs_name_and_flags(shell):
    script = output("flat-field", "completions", shell)
    assert "flat-field" in script and "darks" in script and "shardwise" not in script


def commands_under(*words):
    """Each command that has no further ones, with its help."""
    text = output(*words, "--help")
    listed = re.search(r"^(?:Commands|Processes):\n((?: .*\n)+)", text, re.MULTILINE)
    if not listed:
        yield words, text
        return
    for name in re.findall(r"^  (?!help )(\S+)", listed[1], re.MULTILINE):
        yield from commands_under(*words, name)


@pytest.mark.parametrize("name", ["shardwise", "flat-field"])
def test_the_manual_renders_without_warnings_and_has_every_command_and_flag(name):
    groff = ["groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=500n", "-rHY=0"]
    page = output(*groff, text=output(name, "man"))
    assert page.startswith(f"{name.upper()}(1)")
    flags = set()
    for words, text in commands_under(name):
        is_process = words[1] in ("run", "plan") and len(words) == 3
        assert f"\n   {words[2] if is_process else ' '.join(words)}\n" in page
        flags |= set(re.findall(r"^ {2,6}(?:-\w, )?(--[\w-]+)", text, re.MULTILINE))
    assert len(flags) > 30 and flags <= set(re.findall(r"--[\w-]+", page))
    assert re.search(r"75 +Stopped early", page)


def test_the_first_screen_of_help_has_what_most_jobs_need(monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    for words, needed in [
        ("", "run plan status submit sum.png"),
        ("run", "OUT.h5 copy xrf-fit"),
        ("run sum", "INPUT --output --signal-axes --select --by --then --overwrite --update"),
        ("run masks", "--disc --output --signal-axes --select --overwrite"),
        ("run xrf-fit", "--elements --incident-energy --e-linear INPUT --output"),
        ("submit", "COMMAND --ntasks --time --partition --account"),
    ]:
        screen = "\n".join(output("shardwise", *words.split(), "--help").splitlines()[:24])
        assert [it for it in needed.split() if it not in screen] == [], screen


def test_short_help_leaves_out_the_rare_flags():
    short, whole = (output("shardwise", "run", "xrf-fit", it) for it in ["-h", "--help"])
    assert "--elements" in short and "--update" in short
    assert all(it in whole and it not in short for it in ["--scratch", "--epsilon", "--json"])


def test_each_built_in_has_an_example_that_lacks_only_its_input():
    for words, text in commands_under("shardwise", "run"):
        example = shlex.split(text.partition("\nExample:\n")[2])
        assert example[:3] == list(words)
        assert example[3].partition("::")[0] in output(*example, status=1)


@pytest.mark.parametrize("command", [["man"], ["completions", "bash"]])
def test_a_name_that_would_be_code_is_refused(command):
    Path("a;b").symlink_to(program_path("shardwise"))
    assert "is named 'a;b'" in output("./a;b", *command, status=1)


def test_version_names_the_libraries():
    version = r"shardwise [\d.]+ \(HDF5 \d+\.\d+\.\d+, ((Open MPI|MPICH) .*\d.*|no MPI)\)\n"
    assert re.fullmatch(version, run("--version").stdout)
