package cli

import (
	"os"
	"os/signal"
	"strings"
	"syscall"
	"testing"

	"twice/internal/testenv"
	"twice/internal/testenv/desk"
)

// awaitReader returns once a program has opened the FIFO, which then never gives it a byte.
func awaitReader(d *desk.Desk, name string) (writer *os.File) {
	d.Eventually("a reader of "+name, func() bool {
		writer, _ = os.OpenFile(d.Path(name), os.O_WRONLY|syscall.O_NONBLOCK, 0)
		return writer != nil
	})
	return writer
}

// undoNohup keeps the commands from inheriting an ignored SIGHUP from whatever runs the tests.
func undoNohup(t *testing.T) {
	hangUps := make(chan os.Signal, 1)
	signal.Notify(hangUps, syscall.SIGHUP)
	t.Cleanup(func() { signal.Stop(hangUps) })
}

func TestSignalsEndACommandThatWaitsForItsInput(t *testing.T) {
	undoNohup(t)
	var jobs []*desk.Job
	for i, command := range []string{
		"stats fifo", "flame fifo", "trend fifo", "report folder", "compare folder folder", "doctor --lab fifo",
		"run fifo --dry-run", "run rules --lab fifo", "run rules.toml --dry-run", "run --resume folder",
		"conduct fifo", "player --no-auth fifo",
	} {
		d := desk.New(t)
		d.Check(syscall.Mkfifo(d.Path("fifo"), 0o600))
		d.Check(os.Mkdir(d.Path("folder"), 0o777))
		d.Check(os.Symlink("../fifo", d.Path("folder/manifest.json")))
		if strings.Contains(command, "rules.toml") {
			d.Write("rules.toml", "dut.ruleset = 'fifo'")
		}
		job := d.Start(strings.Fields(command)...)
		defer awaitReader(d, "fifo").Close()
		job.Signal([]os.Signal{syscall.SIGHUP, os.Interrupt}[i%2])
		jobs = append(jobs, job)
	}
	for _, job := range jobs {
		job.Exits(exitInterrupted, "interrupted")
	}
}

func TestARunThatWasHungUpResumesUnderItsOwnNames(t *testing.T) {
	testenv.Root(t)
	undoNohup(t)
	d := desk.New(t)
	d.Write("x.toml", `measure = { rounds = 1, duration = "20ms" }
vars.k = [6.10]
steps.dut.collect = "echo $k > $DESK/seen; test -e $DESK/reset || sleep 600"
steps.dut.reset = "echo > $DESK/reset"`)
	job := d.Start("run", "x.toml", "--shared-core", "--out", "out")
	d.AwaitFiles("seen")
	job.Signal(syscall.SIGHUP)
	job.Exits(exitInterrupted)
	d.AwaitFiles("reset")

	asFirstReleased := strings.NewReplacer(`"typed": true,`, "", "k=6.10", "k=6.1")
	d.Write("out/manifest.json", asFirstReleased.Replace(d.Read("out/manifest.json")))
	cases := d.Start("run", "--resume", "out", "--json").Completes().Cases
	if len(cases) != 1 || cases[0].Name != "k=6.1" || d.Read("seen") != "6.1\n" {
		t.Errorf("%d cases, the first %q, whose step got %q", len(cases), cases[0].Name, d.Read("seen"))
	}
}
