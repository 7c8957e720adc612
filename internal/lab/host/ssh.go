package host

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"twice/internal/base/fault"
	"twice/internal/base/shell"
	"twice/internal/experiment"
)

// ErrUnreachable matches the error of a host that could not be connected to,
// for a reason that waiting or a power cycle may cure.
var ErrUnreachable = errors.New("unreachable")

// commandLine returns the command that starts sh on a host.
func commandLine(spec *experiment.Host, connectTimeout time.Duration) ([]string, error) {
	var argv []string
	switch {
	case strings.HasPrefix(spec.SSH, "-"):
		return nil, fault.Inputf("ssh = %q is not a destination; put options in ssh_config", spec.SSH)
	case spec.SSH != "":
		// Twice's own pings know how long a load may silence a host. Those of ssh don't.
		argv = []string{"ssh", "-T", "-x", "-o", "BatchMode=yes", "-o", "ClearAllForwardings=yes", "-o", "ServerAliveInterval=0",
			"-o", fmt.Sprintf("ConnectTimeout=%.0f", connectTimeout.Seconds())}
		if spec.SSHConfig != "" {
			argv = append(argv, "-F", spec.SSHConfig)
		}
		argv = append(argv, "--", spec.SSH)
	case len(spec.Exec) > 0:
		argv = append(argv, spec.Exec...)
	default:
		return nil, fault.Inputf("there is no way in; give it ssh or exec in the lab file")
	}
	if spec.Sudo {
		argv = append(argv, "sudo", "-n")
	}
	return append(argv, "sh"), nil
}

// refusal adds to what ssh or the prefix said the kind of failure and its remedy.
func refusal(spec *experiment.Host, err error) error {
	says := func(text string) bool { return strings.Contains(err.Error(), text) }
	switch {
	case says("sudo:"):
		return fmt.Errorf("sudo failed; it must work there without a password: %w", err)
	case spec.SSH == "":
		return fmt.Errorf("%w through %s: %w", ErrUnreachable, shell.Join(spec.Exec...), err)
	case says("Host key verification failed"):
		return fmt.Errorf("the host key of %s is unknown or has changed; check it by logging in with ssh once: %w", spec.SSH, err)
	case says("Permission denied ("), says("Too many authentication failures"):
		return fmt.Errorf("%s refused the key; ssh must log in without a prompt, so authorise a key and load it with ssh-add: %w",
			spec.SSH, err)
	case says("config file"), says("configuration option"), says("Bad owner or permissions"):
		return fault.Inputf("ssh refused its configuration: %w", err)
	}
	return fmt.Errorf("%w as %s: %w", ErrUnreachable, spec.SSH, err)
}
