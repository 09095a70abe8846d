package main

import (
	"context"
	"io"
	"runtime"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	pb "lookalike.invalid/lookalike/lookalikepb"
)

const (
	maxMessageBytes  = 64 << 20
	maxBatchRequests = 4096
	maxStreams       = 1024
	// Room for several batches of 256 thumbnails. Fixed windows also end the pings that size them.
	streamWindowBytes     = 4 << 20
	connectionWindowBytes = 16 << 20
	// A call on a standing goroutine has no stack to grow. When all are busy, it gets a new one.
	workersPerThread = 128
)

func newGRPCServer(s *scorer) *grpc.Server {
	server := grpc.NewServer(
		grpc.MaxRecvMsgSize(maxMessageBytes),
		grpc.MaxConcurrentStreams(maxStreams),
		grpc.StaticStreamWindowSize(streamWindowBytes),
		grpc.StaticConnWindowSize(connectionWindowBytes),
		grpc.NumStreamWorkers(uint32(workersPerThread*runtime.GOMAXPROCS(0))),
		grpc.SharedWriteBuffer(true),
	)
	pb.RegisterScorerServer(server, s)
	return server
}

func (s *scorer) Score(ctx context.Context, request *pb.ScoreRequest) (*pb.ScoreResponse, error) {
	response := s.answer(request, new(reply))
	if problem := response.Error; problem != nil {
		// It fails only if the call has ended.
		_ = grpc.SetTrailer(ctx, metadata.Pairs("lookalike-reason", problem.Reason))
		return nil, status.Error(codes.Code(problem.Code), problem.Message)
	}
	return response, nil
}

// answerEach lets answer use its response again: with no stats handler or tracing, nothing reads
// a message once Send has encoded it.
func answerEach[In, Out any](stream grpc.BidiStreamingServer[In, Out], answer func(*In) *Out) error {
	request := new(In)
	for {
		if err := stream.RecvMsg(request); err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
		if err := stream.Send(answer(request)); err != nil {
			return err
		}
	}
}

func (s *scorer) ScoreStream(stream pb.Scorer_ScoreStreamServer) error {
	var r reply
	return answerEach(stream, func(request *pb.ScoreRequest) *pb.ScoreResponse {
		return s.answer(request, &r)
	})
}

func refuseBatch(requests []*pb.ScoreRequest) *pb.ScoreBatchesResponse {
	problem := invalid("too_many_requests", "the message has %d requests; the most is %d",
		len(requests), maxBatchRequests)
	responses := make([]*pb.ScoreResponse, len(requests))
	for at, request := range requests {
		responses[at] = &pb.ScoreResponse{Id: request.Id, Error: problem}
	}
	return &pb.ScoreBatchesResponse{Responses: responses}
}

func (s *scorer) ScoreBatches(stream pb.Scorer_ScoreBatchesServer) error {
	var replies []reply
	var answers pb.ScoreBatchesResponse
	return answerEach(stream, func(batch *pb.ScoreBatchesRequest) *pb.ScoreBatchesResponse {
		if len(batch.Requests) > maxBatchRequests {
			return refuseBatch(batch.Requests)
		}
		if len(replies) < len(batch.Requests) {
			replies = make([]reply, len(batch.Requests))
		}
		answers.Responses = answers.Responses[:0]
		for at, request := range batch.Requests {
			answers.Responses = append(answers.Responses, s.answer(request, &replies[at]))
		}
		return &answers
	})
}
