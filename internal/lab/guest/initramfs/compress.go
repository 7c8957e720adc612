package initramfs

import (
	"bufio"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"

	"twice/internal/base/fault"
	"twice/internal/base/shell"
)

type compression struct{ magic, program, debian string }

var compressions = []compression{
	{"\x1f\x8b", "gzip", ""},
	{"\xfd7zXZ\x00", "xz", "xz-utils"},
	{"\x28\xb5\x2f\xfd", "zstd", "zstd"},
}

// decompress gives use the content of in, which need not be compressed.
func decompress(ctx context.Context, in io.Reader, use func(io.Reader) error) error {
	buffered := bufio.NewReaderSize(in, 64<<10)
	head, _ := buffered.Peek(8)
	for _, c := range compressions {
		switch {
		case !has(head, 0, c.magic):
		case c.program != "gzip":
			return c.filter(ctx, buffered, use)
		default:
			plain, err := gzip.NewReader(buffered)
			if err != nil {
				return err
			}
			return use(plain)
		}
	}
	return use(buffered)
}

// filter runs the format's own program, which is several times faster than a
// decoder in Go.
func (c compression) filter(ctx context.Context, in io.Reader, use func(io.Reader) error) error {
	path, err := shell.Look(c.program)
	if err != nil {
		return fault.Unsupportedf("%w; install the package %s", err, c.debian)
	}
	var said shell.Tail
	cmd := exec.CommandContext(ctx, path, "-dc", "-T0")
	cmd.Stdin, cmd.Stderr = in, &said
	out, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return err
	}
	if err = use(out); err == nil {
		_, err = io.Copy(io.Discard, out) // the checksum comes last
	}
	out.Close()
	if failed := cmd.Wait(); failed != nil && (err == nil || errors.Is(err, io.ErrUnexpectedEOF)) {
		return fmt.Errorf("%w (%w): %s", errDamaged, failed, &said)
	}
	return err
}
