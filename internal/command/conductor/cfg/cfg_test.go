package cfg

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"twice/internal/base/fault"
	"twice/internal/command/conductor/wire"
	"twice/internal/testenv/fuzz"
)

const (
	testFile = "[Test]\ntrials: 1000\n\n[Workers]\ndut: dut.cfg\n"
	settings = "[Coordinator]\nplayer: 192.0.2.2\nconductor: 192.0.2.1\ncmdport: 6970\nresultsport: 6971\n"
)

func loadText(t *testing.T, test, player string) (*Test, error) {
	dir := t.TempDir()
	for name, text := range map[string]string{"test.cfg": test, "dut.cfg": player} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o666); err != nil {
			t.Fatal(err)
		}
	}
	return Load(filepath.Join(dir, "test.cfg"), Options{})
}

func describe(p *Player) string {
	var lines []string
	for _, phase := range wire.Phases {
		for _, s := range p.Steps[phase] {
			kind := fmt.Sprint(s.Timeout)
			if s.Spawn {
				kind = "spawn"
			} else if s.Planned {
				kind += "!"
			}
			lines = append(lines, fmt.Sprint(phase, " ", kind, " ", s.Command))
		}
	}
	return strings.Join(lines, "|")
}

func TestSteps(t *testing.T) {
	for text, want := range map[string]string{
		"[Run]\nz: b\na = c: d=e":                                                "run 30 b|run 30 c: d=e",
		"[Run]\n# no\n  ; no\nstep1: a # b; c":                                   "run 30 a # b; c",
		"[Run]\nstep1: if a\n  then b\n\n  fi\n\n":                               "run 30 if a\nthen b\n\nfi",
		"[Run]\nstep1: a \\\n   b \\\nc:d\nstep2: e\\\\":                         "run 30 a b c:d|run 30 e\\\\",
		"[Run]\n  step1: a\n  step2: b":                                          "run 30 a|run 30 b",
		"[Run]\nstep1: date +%s 5%% 7% %(":                                       "run 30 date +%s 5% 7% %(",
		"[Run]\nspawn1: a\nmyspawn: b\nx: spawn: c":                              "run spawn a|run spawn b|run spawn c",
		"[Run]\nTimeout5: a\nx: timeout7:b\ntimeout: c":                          "run 5! a|run 7! b|run 30 c",
		"[Run]\nstep1: timeout 5 nc a:1":                                         "run 30 timeout 5 nc a:1",
		"[Startup]\nspawn1: a\nmyspawn: b\ntimeout5: c":                          "startup spawn a|startup 30 b|startup 30 c",
		"[Reset]\nspawn1: a\n[Collect]\nx: spawn:b":                              "collect 30 spawn:b|reset 30 a",
		"[DEFAULT]\ntop: /a\ndir: %(top)s/b\nstep9: z\n[Run]\nstep1: ls %(DIR)s": "run 30 ls /a/b|run 30 z",
	} {
		test, err := loadText(t, testFile, settings+text)
		if err != nil {
			t.Errorf("%q: %v", text, err)
		} else if got := describe(test.Players[0]); got != want {
			t.Errorf("%q:\ngot  %q\nwant %q", text, got, want)
		}
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	player := settings + "[Run]\ntimeout1200: a \\\n  b\n"
	swap := func(pairs ...string) func(string) string { return strings.NewReplacer(pairs...).Replace }
	for name, change := range map[string]func(string) string{
		"clean":      swap(),
		"CRLF":       swap("\n", "\r\n"),
		"mark":       func(s string) string { return "\ufeff" + s },
		"heading":    func(s string) string { return "Nightly test\n\n" + s },
		"blanks":     swap("\n[", " \t\n\n\n["),
		"thousands":  swap("1000", "1,000", "6970", "6 970", "1200", "1,200"),
		"case":       swap("Test", "TEST", "Run", "run", "trials", "Trials", "player", "PLAYER", "dut:", "DUT:"),
		"comments":   swap("2.2", "2.2   # the router", "6971", "6971; results", "dut.cfg", "dut.cfg # it", "[Run]", "[Run] # go"),
		"quotes":     swap("192.0.2.1", `"192.0.2.1"`),
		"of 2015":    swap("Workers", "Clients", "Coordinator", "Master"),
		"in DEFAULT": swap("[Coordinator]", "[Master]\n[DEFAULT]"),
	} {
		test, err := loadText(t, change(testFile), change(player))
		if err != nil {
			t.Errorf("%s: %v", name, err)
			continue
		}
		p := test.Players[0]
		got := fmt.Sprintln(test.Trials, p.Name, p.Address, p.Conductor, p.CmdPort, p.ResultsPort, describe(p))
		if want := "1000 dut 192.0.2.2 192.0.2.1 6970 6971 run 1200! a b\n"; got != want {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

func TestErrorsNameTheLine(t *testing.T) {
	bomb := "[DEFAULT]\nk0:\n"
	for i := 1; i < 9; i++ {
		bomb += fmt.Sprintf("k%d: %s\n", i, strings.Repeat(fmt.Sprintf("%%(k%d)s", i-1), 50))
	}
	for _, c := range []struct{ test, player, want string }{
		{strings.Replace(testFile, "1000", "1.000", 1), settings, `test.cfg:2: trials is "1.000"`},
		{strings.Replace(testFile, "trials", "trails", 1), settings, "test.cfg:2: unknown key trails in [Test]; did you mean trials?"},
		{testFile + "sink: sink.cfg\n", settings, "test.cfg:6: missing file sink.cfg"},
		{"trials: 2\n" + testFile, settings, "test.cfg:1: \"trials: 2\" stands before"},
		{settings, settings, "this is a player file"},
		{"", settings, "no players"},
		{testFile, "[Run]\n", "dut.cfg: no [Coordinator] or [Master]"},
		{testFile, "[Master]\nplayer: a\n", "dut.cfg:1: [Master] has no resultsport"},
		{testFile, strings.Replace(settings, "6970", "70000", 1), "dut.cfg:4: cmdport"},
		{testFile, strings.Replace(settings, "192.0.2.2", "-v", 1), "dut.cfg:2: player"},
		{testFile, settings + "[Rest]\na: b", "dut.cfg:6: unknown section [Rest]; did you mean"},
		{testFile, settings + "[Run]\n[run]", "dut.cfg:7: duplicate section"},
		{testFile, settings + "[Run]\na: b\nA: c", "dut.cfg:8: duplicate key a in [Run]"},
		{testFile, settings + "[Run]\nstep1: b\n step2: c", `dut.cfg:8: "step2: c" would become part of step1`},
		{testFile, settings + "[Run]\nreboot", `dut.cfg:7: "reboot" is neither`},
		{testFile, settings + "[Run]\ntimeout0: a", "dut.cfg:7: a limit of 0 s"},
		{testFile, settings + "[Run]\na: %(b)s", "dut.cfg:7: a: %(b)s names no key"},
		{testFile, settings + "[Run]\na: %(a)s", "dut.cfg:7: a: %(key)s is nested"},
		{testFile, settings + "[Run]\na: caf\xe9", "dut.cfg:7: this line is not UTF-8"},
		{testFile, settings + "[Run]\na: " + strings.Repeat("x", maxValue+1), "dut.cfg:7: a: longer than"},
		{testFile, settings + "[Run]\na: %(k8)s\n" + bomb, "dut.cfg:7: a: the file's values grow"},
	} {
		_, err := loadText(t, c.test, c.player)
		if err == nil || !strings.Contains(err.Error(), c.want) || fault.Of(err) != fault.Input {
			t.Errorf("got %v\nwant bad input with %q", err, c.want)
		}
	}
}

func TestWrittenStepsAreReadBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		commands := rapid.SliceOf(rapid.StringMatching(`[a-c%#;:=\[\]é]([ a-c%#;:=()s]*[a-c%])?`)).Draw(t, "commands")
		text, want := settings+"[Collect]\n", []wire.Step{}
		for i, c := range commands {
			text += fmt.Sprintf("k%d%s%s\n", -i, rapid.SampledFrom([]string{":", " = "}).Draw(t, "sign"), strings.ReplaceAll(c, "%", "%%"))
			want = append(want, wire.Step{Command: c, Timeout: 30})
		}
		n := &notes{}
		got := parseINI("f", text, n).player(neededToConduct).Steps[wire.Collect]
		if diff := cmp.Diff(want, got); diff != "" || n.err() != nil {
			t.Fatal(diff, n.err())
		}
	})
}

func FuzzFiles(f *testing.F) {
	fuzz.Add(f, testFile)
	fuzz.Add(f, settings+"[DEFAULT]\nd: %%\n[Run]\ntimeout5: a \\\n %(d)s\nx: spawn:b\n")
	f.Fuzz(func(t *testing.T, text string) {
		n := &notes{}
		file := parseINI("f", text, n)
		file.checkSections()
		file.test()
		for _, step := range file.player(neededToConduct).Steps[wire.Run] {
			if step.Timeout < 1 || strings.ContainsRune(step.Command, 0) {
				t.Errorf("a step that cannot run: %+v", step)
			}
		}
		file.members(nil)
	})
}
