package cli

import (
	"os"
	"os/signal"
	"strings"
	"syscall"
	"testing"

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

func TestSignalsEndACommandThatWaitsForItsInput(t *testing.T) {
	// Otherwise the commands would inherit nohup from whatever runs the tests.
	hangUps := make(chan os.Signal, 1)
	signal.Notify(hangUps, syscall.SIGHUP)
	defer signal.Stop(hangUps)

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
