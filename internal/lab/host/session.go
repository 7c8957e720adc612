package host

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"twice/internal/base/shell"
	"twice/internal/experiment"
)

// functions are defined in every session.
//
//go:embed session.sh
var functions string

// session is one sh on a host, reading its commands from a link. Only the word
// sh passes through the login shell, which may be csh. Since sh reads ahead,
// nothing is sent before it has answered what came earlier.
type session struct {
	*link
	mark   string // starts a line that is for us, in the midst of any output
	facts  facts
	stderr redirect
	synced chan struct{} // receives when stderr reaches a mark
}

// facts is what a session finds out about its host.
type facts struct {
	system, arch, boot string
	groups             bool // commands get process groups of their own
}

// openSession connects, within the lease.
func openSession(ctx context.Context, spec *experiment.Host, lease time.Duration) (*session, error) {
	patience := max(lease, 10*time.Second)
	argv, err := commandLine(spec, patience/2)
	if err != nil {
		return nil, err
	}
	if argv[0], err = shell.Look(argv[0]); err != nil {
		return nil, fmt.Errorf("on the controller, %w", err)
	}
	s := &session{mark: "\x01" + rand.Text(), synced: make(chan struct{}, 1)}
	cmd := exec.Command(argv[0], argv[1:]...)
	stderr, w := io.Pipe()
	cmd.Stderr = w
	if s.link, err = startLink(cmd); err != nil {
		return nil, err
	}
	s.carrier = spec.SSH != ""
	go func() {
		<-s.exited
		w.Close()
	}()
	go s.copyStderr(bufio.NewReaderSize(stderr, 64<<10))

	ctx, cancel := context.WithTimeoutCause(ctx, patience, fmt.Errorf("%w: sh did not answer within %v", ErrUnreachable, patience))
	defer cancel()
	defer s.obey(ctx)()
	err = s.send(fmt.Sprintf("twice_mark=%s\n%s\ntwice_hello", shell.Quote(s.mark), functions))
	hello, readErr := s.until(io.Discard)
	if err != nil || readErr != nil {
		err = s.why()
		if said := s.link.stderr.String(); said != "" {
			err = errors.New(said)
		}
		err = refusal(spec, err)
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		s.close(0)
		return nil, err
	}
	s.facts = parseFacts(hello)
	return s, nil
}

// someMIPS is the architecture of a host that could not tell its byte order.
const someMIPS = "mips?"

// parseFacts reads what twice_hello says: groups, system, machine and boot id.
func parseFacts(line string) facts {
	words := append(strings.Fields(strings.ReplaceAll(line, "/", "_")), "", "", "", "")
	f := facts{groups: words[0] == "yes", system: strings.ToLower(words[1]), arch: words[2], boot: words[3]}
	switch arch := f.arch; {
	case arch == "x86_64":
		f.arch = "amd64"
	case arch == "aarch64":
		f.arch = "arm64"
	case arch == "i386", arch == "i586", arch == "i686":
		f.arch = "386"
	case strings.HasPrefix(arch, "armv") && strings.HasSuffix(arch, "b"):
		f.arch = "armbe"
	case strings.HasPrefix(arch, "armv"):
		f.arch = "arm"
	case arch == "mipseb", arch == "mips64eb":
		f.arch = strings.TrimSuffix(arch, "eb")
	case arch == "mipsel", arch == "mips64el":
		f.arch = strings.TrimSuffix(arch, "el") + "le"
	case arch == "mips", arch == "mips64":
		f.arch = someMIPS
	case arch == "loongarch64":
		f.arch = "loong64"
	}
	return f
}

// obey kills the session if ctx ends before the returned function is called.
func (s *session) obey(ctx context.Context) (stop func() bool) {
	return context.AfterFunc(ctx, func() { s.close(0) })
}

// send gives sh a script. The braces make it read all before it runs any.
func (s *session) send(script string) error {
	_, err := io.WriteString(s.out, "{ "+script+"\n}\n")
	return err
}

// until copies stdout to w up to the next mark, and returns the rest of that line.
func (s *session) until(w io.Writer) (string, error) { return copyUntil(w, s.in, s.mark) }

// copyUntil copies r to w up to mark, whose first byte it holds only once. It
// returns the rest of that line. Errors of w are its owner's to notice.
func copyUntil(w io.Writer, r *bufio.Reader, mark string) (rest string, err error) {
	for need := 1; ; {
		_, err := r.Peek(need)
		data, _ := r.Peek(r.Buffered())
		if i := bytes.Index(data, []byte(mark)); i >= 0 {
			if i > 0 {
				w.Write(data[:i])
			}
			r.Discard(i + len(mark))
			line, err := r.ReadSlice('\n')
			return strings.TrimSpace(string(line)), err
		}
		// Hold back only what may be the start of the mark.
		free := len(data)
		i := bytes.LastIndexByte(data, mark[0])
		if err == nil && i >= 0 && len(data)-i < len(mark) && mark[:len(data)-i] == string(data[i:]) {
			free = i
		}
		if free > 0 {
			w.Write(data[:free])
		}
		r.Discard(free)
		if err != nil {
			return "", err
		}
		need = len(data) - free + 1
	}
}

func (s *session) copyStderr(r *bufio.Reader) {
	defer close(s.synced)
	for {
		if _, err := copyUntil(&s.stderr, r, s.mark); err == io.EOF {
			return
		}
		select {
		case s.synced <- struct{}{}:
		default:
		}
	}
}

// finish copies output up to the marks of twice_done, and returns their words.
func (s *session) finish(stdout io.Writer) (status int, rest string, err error) {
	line, err := s.until(stdout)
	if err != nil {
		return 0, "", s.lost()
	}
	<-s.synced
	s.link.stderr.Reset() // that was the command's, and explains no later break
	word, rest, _ := strings.Cut(line, " ")
	if status, err = strconv.Atoi(word); err != nil {
		return 0, "", fmt.Errorf("sh answered %q", line)
	}
	return status, rest, nil
}

func (s *session) lost() error { return fmt.Errorf("%w with its sh: %w", ErrLost, s.why()) }

// do runs one of Twice's own scripts in the session's sh. If the script fails,
// the error is what it said.
func (s *session) do(script string, stdout io.Writer) error {
	var said shell.Tail
	s.stderr.set(&said)
	if s.send("{ "+script+"\n} </dev/null; twice_done $?") != nil {
		return s.lost()
	}
	return s.verdict(stdout, &said)
}

func (s *session) verdict(stdout io.Writer, said *shell.Tail) error {
	status, _, err := s.finish(stdout)
	if err == nil && status != 0 {
		err = errors.New(cmp.Or(said.String(), fmt.Sprint("exit status ", status)))
	}
	return err
}

func (s *session) ask(script string) (string, error) {
	var out shell.Capture
	if err := s.do(script, &out); err != nil {
		return "", err
	}
	text, err := out.Bytes()
	return strings.TrimSpace(string(text)), err
}

// feed runs a script with content as its stdin, which uses the session up.
func (s *session) feed(script string, content io.Reader) error {
	defer s.close(time.Second)
	var said shell.Tail
	s.stderr.set(&said)
	if s.send("twice_say ready; { "+script+"\n}; twice_done $?; exit") != nil {
		return s.lost()
	}
	if _, err := s.until(io.Discard); err != nil {
		return s.lost()
	}
	go func() {
		io.Copy(s.out, content) // fails if the script stops reading, and then that says why
		s.endInput()
	}()
	return s.verdict(io.Discard, &said)
}
