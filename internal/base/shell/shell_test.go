package shell

import (
	"bytes"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"twice/internal/testenv/fuzz"
)

func FuzzQuote(f *testing.F) {
	for _, seed := range []string{"", "plain", "it's", "a b\n", "$HOME `id` \\", "*", "~", "a=b", "#", "é\xff"} {
		fuzz.Add(f, seed)
	}
	f.Fuzz(func(t *testing.T, word string) {
		if strings.Contains(word, "\x00") {
			return
		}
		// The rules of sh for single quotes and backslashes, without running any.
		var got []byte
		quoted, text := false, Quote(word)
		for i := 0; i < len(text); i++ {
			switch c := text[i]; {
			case c == '\'':
				quoted = !quoted
			case !quoted && c == '\\':
				i++
				got = append(got, text[i])
			case !quoted && strings.IndexByte("|&;<>()$`\" \t\n*?[#~=%{}!", c) >= 0:
				t.Fatalf("%q leaves %q bare", text, c)
			default:
				got = append(got, c)
			}
		}
		if quoted || text == "" || string(got) != word {
			t.Errorf("%q reads as %q", text, got)
		}
	})
}

func TestJoinGivesShTheSameWords(t *testing.T) {
	var out bytes.Buffer
	r, err := Run(t.Context(), Script{Text: Join("printf", "[%s]", "", "it's", "$HOME *", "a\nb"), Output: &out})
	if err != nil || r.Err() != nil || out.String() != "[][it's][$HOME *][a\nb]" {
		t.Errorf("%q, %+v, %v", &out, r, err)
	}
}

func TestLookFallsBackToSystemFolders(t *testing.T) {
	t.Setenv("PATH", "")
	if _, err := Look("sh"); err != nil {
		t.Error(err)
	}
	if _, err := Look("no-such-program"); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("got %v", err)
	}
}

func TestArmedScriptThatIsNeverReleasedNeverRuns(t *testing.T) {
	file := t.TempDir() + "/ran"
	p, err := Arm(Script{Text: "touch " + file})
	if err != nil {
		t.Fatal(err)
	}
	defer p.End()
	p.gate.Close() // as the death of this process would
	p.Wait(t.Context())
	if _, err := os.Stat(file); err == nil {
		t.Error("it ran")
	}
}

func TestTetheredScriptEndsWithItsOwner(t *testing.T) {
	p, err := Start(Script{Text: "sleep 600", Tether: true})
	if err != nil {
		t.Fatal(err)
	}
	defer p.End()
	p.tether.Close()
	if r := p.Wait(t.Context()); r.Exit != 143 {
		t.Errorf("%+v", r)
	}
}

type signalling chan struct{}

func (s signalling) Write(p []byte) (int, error) {
	s <- struct{}{}
	return len(p), nil
}

func TestStubbornGroupIsKilled(t *testing.T) {
	ready := make(signalling, 1)
	p, err := Start(Script{Text: "trap '' TERM; sleep 600 & echo; wait", Output: ready})
	if err != nil {
		t.Fatal(err)
	}
	<-ready
	began := time.Now()
	if p.End(); p.Alive() || time.Since(began) < Grace {
		t.Errorf("alive: %v, after %v", p.Alive(), time.Since(began))
	}
}

func TestTailKeepsTheLastLinesWithoutControlCodes(t *testing.T) {
	var tail Tail
	tail.Write(bytes.Repeat([]byte("early\n"), 10_000))
	tail.Write([]byte("\x1b[2Jlast\r\n"))
	if want := strings.Repeat("early\n", 9) + "[2Jlast"; tail.String() != want {
		t.Errorf("got %q", &tail)
	}
}
