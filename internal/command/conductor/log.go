package conductor

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"time"
)

// NewLog returns a log in the layout of Conductor's: time, level and message.
// Each line is one write to w.
func NewLog(w io.Writer, level slog.Level) *slog.Logger { return slog.New(lineHandler{w, level}) }

type lineHandler struct {
	w     io.Writer
	level slog.Level
}

func (h lineHandler) Enabled(_ context.Context, level slog.Level) bool { return level >= h.level }

// Nothing here logs with groups or fixed attributes.
func (h lineHandler) WithAttrs([]slog.Attr) slog.Handler { return h }
func (h lineHandler) WithGroup(string) slog.Handler      { return h }

func (h lineHandler) Handle(_ context.Context, r slog.Record) error {
	level := strings.Replace(r.Level.String(), "WARN", "WARNING", 1)
	line := fmt.Appendf(nil, "%s - %s - %s", r.Time.Format(time.DateTime), level, r.Message)
	for a := range r.Attrs {
		format := " %s=%s"
		if strings.ContainsFunc(a.Value.String(), func(r rune) bool { return r <= ' ' }) {
			format = " %s=%q"
		}
		line = fmt.Appendf(line, format, a.Key, a.Value.String())
	}
	_, err := h.w.Write(append(line, '\n'))
	return err
}
