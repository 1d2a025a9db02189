package database

import (
	"strings"
	"time"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// timeLayout has a fixed width, so that times sort as text.
const timeLayout = "2006-01-02T15:04:05.000000000Z"

func timeColumn(t time.Time) string {
	return t.UTC().Format(timeLayout)
}

// timeField is absent for a column that was edited into something else.
func timeField(column string) *timestamppb.Timestamp {
	t, err := time.Parse(time.RFC3339Nano, column)
	if err != nil {
		return nil
	}
	return timestamppb.New(t)
}

// enumColumn spells ROLE_USER as "user", and what is unspecified or unknown as "".
func enumColumn(value protoreflect.Enum) string {
	values := value.Descriptor().Values()
	known := values.ByNumber(value.Number())
	if known == nil || value.Number() == 0 {
		return ""
	}
	prefix := strings.TrimSuffix(string(values.ByNumber(0).Name()), "UNSPECIFIED")
	return strings.ToLower(strings.TrimPrefix(string(known.Name()), prefix))
}

func boolColumn(value bool) int {
	if value {
		return 1
	}
	return 0
}
