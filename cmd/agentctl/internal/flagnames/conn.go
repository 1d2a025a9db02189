package flagnames

import (
	"context"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// serviceTexts are the names of the fields, in any message, that hold a service's own words.
var serviceTexts = []protoreflect.Name{
	"notice", "notices", "rejected", "reason", "outcome_reason", "fallbacks", "compaction_skipped", "detail", "error",
}

// Conn applies Replace to the errors and the service's texts that arrive on a connection.
type Conn struct{ grpc.ClientConnInterface }

func (c Conn) Invoke(ctx context.Context, method string, request, response any, options ...grpc.CallOption) error {
	return received(response, c.ClientConnInterface.Invoke(ctx, method, request, response, options...))
}

func (c Conn) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	inner, err := c.ClientConnInterface.NewStream(ctx, desc, method, options...)
	if err != nil {
		return nil, err
	}
	return stream{inner}, nil
}

type stream struct{ grpc.ClientStream }

func (s stream) RecvMsg(response any) error {
	return received(response, s.ClientStream.RecvMsg(response))
}

func received(response any, err error) error {
	if message, ok := response.(proto.Message); ok && err == nil {
		replaceIn(message.ProtoReflect())
		return nil
	}
	failure, ok := status.FromError(err)
	if !ok {
		return err
	}
	changed := failure.Proto()
	changed.Message = Replace(changed.GetMessage())
	return status.ErrorProto(changed)
}

func replaceIn(message protoreflect.Message) {
	message.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		isText := field.Kind() == protoreflect.StringKind && slices.Contains(serviceTexts, field.Name())
		replaced := func(item protoreflect.Value) protoreflect.Value {
			if isText {
				return protoreflect.ValueOfString(Replace(item.String()))
			}
			replaceIn(item.Message())
			return item
		}
		switch {
		case field.IsMap(), !isText && field.Message() == nil:
		case field.IsList():
			for i, list := 0, value.List(); i < list.Len(); i++ {
				list.Set(i, replaced(list.Get(i)))
			}
		default:
			message.Set(field, replaced(value))
		}
		return true
	})
}
