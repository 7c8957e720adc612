package netconf

import (
	"bytes"
	"context"
	"errors"
	"os/exec"
	"strings"
	"time"

	"twice/internal/base/shell"
	"twice/internal/plan/device"
)

func command(ctx context.Context, c device.Change) error {
	argv := c.Argv
	if argv == nil {
		argv = []string{"sh", "-c", c.Standalone()}
	}
	err := execute(ctx, argv, c.Stdin)
	if err == nil || !c.Divisible || !strings.Contains(err.Error(), "Message too long") {
		return err
	}
	// Without root, nft and iptables can't grow their socket's buffer to fit a large transaction.
	for _, part := range c.Parts() {
		if err := execute(ctx, part.Argv, part.Stdin); err != nil {
			return err
		}
	}
	return nil
}

func execute(ctx context.Context, argv []string, stdin []byte) error {
	path, err := shell.Look(argv[0])
	if err != nil {
		return failure{device.StatusNoTool, err.Error()}
	}
	cmd := exec.CommandContext(ctx, path, argv[1:]...)
	cmd.Args[0] = argv[0]
	cmd.Stdin = bytes.NewReader(stdin)
	cmd.WaitDelay = time.Second
	cmd.Env = shell.Environ(map[string]string{"LC_ALL": "C"})
	output, err := cmd.CombinedOutput()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		const enough = 16 << 10
		return failure{exit.ExitCode(), string(output[:min(len(output), enough)])}
	}
	return err
}
