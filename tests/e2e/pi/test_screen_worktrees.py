"""Reviewing, landing and dropping worktrees in `/workflow`, in the real Pi under tmux. Only the model is scripted."""

from tests.support.tmux import PiScreen
from tests.support.worktrees import steps

HOSTILE = r"printf 'safe\033]0;7771\007\033[7774m\r\342\200\256 漢字%0200d end\n' 0 > hostile.txt"


def test_a_checkpoint_shows_its_context_as_text_and_a_diff_of_any_size(world):
    edits = steps("seq 50000 > numbers.txt", "git mv README.md LISEZMOI-é.md", HOSTILE, r"printf '\0\1' > a.bin")
    script = f"""return withWorktree("big", async () => {{
        let out; {edits}
        return [
            await checkpoint({{ name: "look", prompt: "Good?", context: {{ tests: 3, plan: "One.\\nTwo." }} }}),
            await checkpoint({{ name: "long", prompt: "Still?", context: "word\\n".repeat(9000) }}),
        ];
    }});"""
    with PiScreen(world, "--tui-mode", "regular", rows=36) as screen:
        run = screen.launch("review", script)
        screen.shows("checkpoint look", "plan:\n   One.\n   Two.", "README.md → LISEZMOI-é.md", "decide later")
        screen.press("Down")
        screen.pick("Read the diff")
        screen.shows("a.bin  binary", "safe␛]0;7771␇␛[7774m␍<U+202E> 漢字000", "0 end", without=["literal"])
        screen.press("G")
        screen.shows(" +50000")
        screen.press("p")
        screen.shows("numbers.txt  +50,000 -0\n new file mode 100644\n @@ -0,0 +1,50000 @@\n +1\n")
        screen.back("→ Read the diff")
        screen.pick("Approve")

        screen.shows("checkpoint long", "word\n word", "/590", "decide later")
        screen.back("long: Still?  /workflow")
        screen.open("/workflow", "review")
        screen.shows("@big  changed")
        screen.press("Enter")
        screen.pick("Answer long…")
        screen.shows("Still?", "/590", "Read the diff")
        screen.pick("Reject")
        assert world.result(run) == ["approved", "rejected"]
        assert not [code for code in ("\x1b]0;777", "\x1b[777", "\u202e") if code.encode() in screen.written]
